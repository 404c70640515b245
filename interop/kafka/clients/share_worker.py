"""Usage: share_worker.py ADDRESS TOPIC DELIVERIES.

See share_scenarios_test.go for what it does.
"""

import sys

from confluent_kafka import AcknowledgeType, ShareConsumer


def verdict(value: str, count: int) -> AcknowledgeType:
    if value == "bad":
        return AcknowledgeType.REJECT
    if value == "hopeless" or (value == "flaky" and count == 1):
        return AcknowledgeType.RELEASE
    return AcknowledgeType.ACCEPT


def main(address: str, topic: str, deliveries: str) -> None:
    settings = {
        "bootstrap.servers": address,
        "group.id": topic,
        "share.acknowledgement.mode": "explicit",
        "fetch.wait.max.ms": 100,
        "enable.metrics.push": False,
    }
    with ShareConsumer(settings) as consumer:
        consumer.subscribe([topic])
        left = int(deliveries)
        while left > 0:
            for message in consumer.poll(0.1):
                value, count = message.value().decode(), message.delivery_count()
                consumer.acknowledge(message, verdict(value, count))
                print(value, count)
                left -= 1
            for failure in consumer.commit_sync().values():
                if failure is not None:
                    raise failure


if __name__ == "__main__":
    main(*sys.argv[1:])
