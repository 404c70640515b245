"""One side of the comparison "python": load.py LIBRARY ROLE URL QUEUE COUNT."""

import os
import sys

import pika
import waybill

WINDOW, ACK_EVERY, BODY_BYTES = 2000, 200, 1024
library, role, url, queue, count = *sys.argv[1:5], int(sys.argv[5])
padding = os.urandom(BODY_BYTES - 8)
seen = set()


def body_of(number):
    return number.to_bytes(8, "big") + padding


def take(body):
    if len(body) == BODY_BYTES:
        seen.add(body[:8])


def waybill_publish():
    with waybill.Client(url) as client, client.publisher(queue, buffer_bytes=WINDOW * BODY_BYTES) as publisher:
        for number in range(count):
            publisher.send(waybill.Event(body_of(number)))


def waybill_consume():
    with waybill.Client(url) as client:
        client.consume(queue, lambda delivery: take(delivery.body), prefetch=WINDOW, max_deliveries=count)


def with_pika(begin):
    """A SelectConnection is pika's fastest, and its only way to have more than one publish unconfirmed."""
    connection = pika.SelectConnection(
        pika.URLParameters(url),
        on_open_callback=lambda c: c.channel(on_open_callback=begin),
        on_close_callback=lambda c, _: c.ioloop.stop(),
    )
    connection.ioloop.start()


def pika_publish():
    persistent = pika.BasicProperties(delivery_mode=2)
    unconfirmed, sent, oldest = set(), 0, 1

    def begin(channel):
        def fill():
            nonlocal sent
            while sent < count and len(unconfirmed) < WINDOW:
                channel.basic_publish("", queue, body_of(sent), persistent)
                sent += 1
                unconfirmed.add(sent)
            if not unconfirmed:
                channel.connection.close()

        def confirmed(frame):
            nonlocal oldest
            if not isinstance(frame.method, pika.spec.Basic.Ack):
                sys.exit("a publish was not confirmed")
            tag = frame.method.delivery_tag
            if frame.method.multiple:
                unconfirmed.difference_update(range(oldest, tag))
                oldest = tag
            unconfirmed.discard(tag)
            fill()

        channel.confirm_delivery(confirmed, lambda _: fill())

    with_pika(begin)
    if unconfirmed or sent < count:
        sys.exit("the connection closed early")


def pika_consume():
    def delivered(channel, method, _, body):
        take(body)
        if method.delivery_tag % ACK_EVERY == 0 or method.delivery_tag == count:
            channel.basic_ack(method.delivery_tag, multiple=True)
        if method.delivery_tag == count:
            channel.connection.close()

    with_pika(lambda channel: channel.basic_qos(prefetch_count=WINDOW, callback=lambda _: channel.basic_consume(queue, delivered)))


print("ready", flush=True)
sys.stdin.read()
globals()[f"{library}_{role}"]()
if role == "consume" and len(seen) != count:
    sys.exit(f"{len(seen)} of {count} messages arrived")
print("done", flush=True)
