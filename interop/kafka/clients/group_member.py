"""Usage: group_member.py ADDRESS NAME.

See consumer_protocol_test.go for what it does.
"""

import sys
import threading
from collections.abc import Callable

from confluent_kafka import Consumer, TopicPartition


def report(what: str) -> Callable[[Consumer, list[TopicPartition]], None]:
    def listener(_: Consumer, partitions: list[TopicPartition]) -> None:
        for p in partitions:
            print(what, p.partition, flush=True)

    return listener


def main() -> None:
    address, name = sys.argv[1:]
    consumer = Consumer(
        {
            "bootstrap.servers": address,
            "group.id": name,
            "group.protocol": "consumer",
            "auto.offset.reset": "earliest",
            "enable.auto.commit": "false",
            "reconnect.backoff.max.ms": "100",
        }
    )
    consumer.subscribe(
        [f"^{name}(-.*)?"],
        on_assign=report("assigned"),
        on_revoke=report("revoked"),
        on_lost=report("lost"),
    )
    reading = threading.Thread(target=sys.stdin.read, daemon=True)
    reading.start()
    while reading.is_alive():
        message = consumer.poll(0.1)
        if message is not None and not message.error():
            print("record", message.value().decode(), flush=True)
            consumer.commit(message, asynchronous=False)
    consumer.close()


if __name__ == "__main__":
    main()
