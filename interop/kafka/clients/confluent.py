"""Usage: confluent.py ADDRESS TOPIC COUNT [NAME=VALUE...].

See clients_test.go for what it prints.
"""

import sys

from confluent_kafka import Consumer, KafkaException, Producer

Settings = dict[str, str]


def produce(shared: Settings, topic: str) -> None:
    for codec in ("none", "gzip", "snappy", "lz4", "zstd"):
        settings = {"compression.type": codec, "enable.idempotence": "true"}
        producer = Producer(shared | settings)
        producer.list_topics(topic)
        producer.produce(topic, key=codec, value=codec * 100)
        producer.flush()


def consume(shared: Settings, topic: str, count: int) -> None:
    settings = {
        "group.id": topic,
        "group.instance.id": "static",
        "auto.offset.reset": "earliest",
        "enable.auto.commit": "false",
        "check.crcs": "true",
        "partition.assignment.strategy": "cooperative-sticky",
    }
    consumer = Consumer(shared | settings)
    consumer.subscribe([topic])
    for _ in range(count):
        message = consumer.poll()
        if message.error():
            raise KafkaException(message.error())
        print("record", message.key().decode(), message.value().decode())
    consumer.commit(asynchronous=False)
    consumer.close()


def main() -> None:
    address, topic, count, *pairs = sys.argv[1:]
    shared = dict(pair.split("=", 1) for pair in pairs)
    shared["bootstrap.servers"] = address
    produce(shared, topic)
    consume(shared, topic, int(count))


if __name__ == "__main__":
    main()
