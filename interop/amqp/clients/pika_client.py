"""Drives a broker with pika's blocking connection, and prints what it sees."""

import datetime
import decimal
import sys

import pika
from pika.adapters.blocking_connection import BlockingChannel
from pika.exceptions import ChannelClosedByBroker, NackError, UnroutableError


def typed_headers(channel: BlockingChannel) -> None:
    queue = channel.queue_declare("", exclusive=True).method.queue
    headers = {
        "big": 2**40,
        "price": decimal.Decimal("12.34"),
        "when": datetime.datetime(2024, 1, 2, 3, 4, 5, tzinfo=datetime.UTC),
        "nested": {"list": [1, "two", None], "bytes": b"\xff"},
    }
    channel.basic_publish("", queue, b"m", pika.BasicProperties(headers=headers))
    _, properties, _ = channel.basic_get(queue, auto_ack=True)
    print("headers intact:", properties.headers == headers)


def refusals(channel: BlockingChannel) -> None:
    limit = {"x-max-length": 1, "x-overflow": "reject-publish"}
    queue = channel.queue_declare("", exclusive=True, arguments=limit).method.queue
    for key in (queue, queue, "pika.nowhere"):
        try:
            channel.basic_publish("", key, b"m", mandatory=True)
            print("confirmed")
        except (NackError, UnroutableError) as refusal:
            print(type(refusal).__name__)
    try:
        channel.queue_declare("pika.missing", passive=True)
    except ChannelClosedByBroker as closed:
        print(closed.reply_code, closed.reply_text)


def work_queue(channel: BlockingChannel) -> None:
    channel.exchange_declare("pika.orders", "topic", durable=True)
    channel.queue_declare("pika.billing", durable=True, arguments={"x-queue-type": "quorum"})
    channel.queue_bind("pika.billing", "pika.orders", "order.*")
    for key in ("order.created", "user.created", "order.paid"):
        channel.basic_publish("pika.orders", key, b"m", pika.BasicProperties(delivery_mode=2))
    channel.basic_qos(prefetch_count=1)
    for method, _, _ in channel.consume("pika.billing"):
        print(method.routing_key, "redelivered:", method.redelivered)
        if method.routing_key == "order.paid" and not method.redelivered:
            channel.basic_nack(method.delivery_tag)
            continue
        channel.basic_ack(method.delivery_tag)
        if method.redelivered:
            break
    channel.cancel()


def main() -> None:
    for step in (typed_headers, refusals, work_queue):
        with pika.BlockingConnection(pika.URLParameters(sys.argv[1])) as connection:
            channel = connection.channel()
            channel.confirm_delivery()
            step(channel)


if __name__ == "__main__":
    main()
