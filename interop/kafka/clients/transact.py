"""Usage: transact.py ADDRESS TOPIC.

See transaction_clients_test.go for what it does.
"""

import sys

from confluent_kafka import Consumer, KafkaException, Message, Producer, TopicPartition


def write(producer: Producer, topic: str, value: str) -> None:
    producer.list_topics(topic)
    producer.begin_transaction()
    producer.produce(topic, key="key", value=value)
    producer.flush()


def read(consumer: Consumer) -> Message:
    message = consumer.poll()
    if message.error():
        raise KafkaException(message.error())
    print("read", message.value().decode(), "at", message.offset())
    return message


def main() -> None:
    address, topic = sys.argv[1:]
    shared = {"bootstrap.servers": address, "enable.metrics.push": "false"}
    first = Producer(shared | {"transactional.id": topic})
    first.init_transactions()
    write(first, topic, "aborted")
    first.abort_transaction()
    write(first, topic, "committed")
    first.commit_transaction()
    write(first, topic, "zombie")
    second = Producer(shared | {"transactional.id": topic})
    second.init_transactions()
    try:
        first.commit_transaction()
    except KafkaException as error:
        print("fenced" if error.args[0].fatal() else error)

    settings = {
        "group.id": topic,
        "auto.offset.reset": "earliest",
        "enable.auto.commit": "false",
        "check.crcs": "true",
    }
    consumer = Consumer(shared | settings)
    consumer.subscribe([topic])
    message = read(consumer)
    write(second, topic, "after-" + message.value().decode())
    position = [TopicPartition(topic, 0, message.offset() + 1)]
    second.send_offsets_to_transaction(position, consumer.consumer_group_metadata())
    second.commit_transaction()
    read(consumer)
    print("offset", consumer.committed(consumer.assignment())[0].offset)
    consumer.close()


if __name__ == "__main__":
    main()
