"""Awards a point for each 100 cents of an order, once."""

import json
import os
import signal
import threading

import psycopg
import waybill

DATABASE = os.environ["DATABASE_URL"]
keys = waybill.Keys("loyalty_received")


def award(delivery: waybill.Delivery) -> None:
    try:
        order = json.loads(delivery.body)
    except ValueError as error:
        raise waybill.Failure("invalid_payload", str(error)) from error

    # The key and the points commit together, or not at all.
    with psycopg.connect(DATABASE) as connection, connection.cursor() as cursor:
        keys.record(cursor, delivery)
        cursor.execute("INSERT INTO points VALUES (%s, %s)", (order["id"], order["cents"] // 100))
    if order["id"] % 4 == 0 and delivery.attempt == 1:
        raise waybill.Failure("unavailable", "failed on purpose, after the commit")


def main() -> None:
    with psycopg.connect(DATABASE) as connection:
        connection.execute(keys.schema.encode())
        # The table has no unique key, so a second award would show.
        connection.execute("CREATE TABLE IF NOT EXISTS points (order_id bigint NOT NULL, points bigint NOT NULL)")
    stop = threading.Event()
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda *_: stop.set())
    with waybill.Client(os.environ["WAYBILL_SERVER"]) as client:
        client.consume("shop.loyalty", award, concurrency=4, stop=stop)


if __name__ == "__main__":
    main()
