"""Usage: follow.py ADDRESS TOPIC GROUP.

It prints each value until it is stopped.
"""

import sys

from confluent_kafka import Consumer


def main() -> None:
    address, topic, group = sys.argv[1:]
    settings = {
        "bootstrap.servers": address,
        "group.id": group,
        "auto.offset.reset": "earliest",
        "reconnect.backoff.max.ms": "200",
    }
    consumer = Consumer(settings)
    consumer.subscribe([topic])
    while True:
        message = consumer.poll()
        print(message.error() or "read " + message.value().decode(), flush=True)


if __name__ == "__main__":
    main()
