"""The encodings of events: binary for batches, receives and acks, and JSON for transactions.

The server's internal/protocol/wire defines the binary one. A message starts with its number of
items in eight bytes. Numbers are varints. Text follows its length, and bytes follow their length
plus one, so that zero can stand for none.
"""

import json
from base64 import b64encode
from collections.abc import Sequence
from datetime import datetime, timezone
from typing import Any

from ._errors import WaybillError
from ._types import Delivery, Event, Placement, to_bytes, to_text

MEDIA_TYPE = "application/vnd.waybill.v1"
MAX_BODY_BYTES = 16 << 20
MAX_KEY_BYTES = 64 << 10
MAX_LABEL_BYTES = 1024
MAX_HEADERS = 4096
MAX_HEADER_BYTES = 1 << 20
MAX_SECONDS = 9e9  # The server counts nanoseconds in 63 bits.


def duration(seconds: float) -> str:
    return f"{seconds:.9f}s"


def message(items: Sequence[bytes]) -> bytes:
    return len(items).to_bytes(8, "little") + b"".join(items)


def _put_uint(out: bytearray, n: int) -> None:
    while n > 0x7F:
        out.append(n & 0x7F | 0x80)
        n >>= 7
    out.append(n)


def _put(out: bytearray, value: bytes, bias: int, what: str, limit: int) -> None:
    if not isinstance(value, (bytes, bytearray)):
        raise TypeError(f"the {what} must be str or bytes, and is {type(value).__name__}")
    if len(value) > limit:
        raise ValueError(f"the {what} has {len(value)} bytes, and the limit is {limit}")
    _put_uint(out, len(value) + bias)
    out += value


def _put_label(out: bytearray, label: str, what: str) -> None:
    if label:
        _put(out, to_bytes(label), 0, what, MAX_LABEL_BYTES)
    else:
        out.append(0)


def _put_duration(out: bytearray, seconds: float) -> None:
    if not 0 <= seconds <= MAX_SECONDS:
        raise ValueError("a delay or a TTL cannot be negative or forever")
    _put_uint(out, round(seconds * 1e9) << 1)


def encode_event(event: Event) -> bytes:
    """Also checks the event, so that one which the server would refuse cannot fail a shared batch."""
    out = bytearray()
    key = to_bytes(event.key)
    _put(out, key, 1 if key else 0, "key", MAX_KEY_BYTES)
    _put_label(out, event.type, "type")
    _put_label(out, event.version, "version")
    _put_label(out, event.content_type, "content type")
    headers = [(to_bytes(name), to_bytes(value)) for name, value in sorted(event.headers.items())] if event.headers else ()
    _put_uint(out, len(headers))
    header_bytes = 0
    for name, value in headers:
        _put(out, name, 0, "header's name", MAX_HEADER_BYTES)
        _put(out, value, 1, "header", MAX_HEADER_BYTES)
        header_bytes += len(name) + len(value)
    if len(headers) > MAX_HEADERS or header_bytes > MAX_HEADER_BYTES:
        raise ValueError(f"the headers are over the limit of {MAX_HEADERS}, or of {MAX_HEADER_BYTES} bytes together")
    if event.tombstone and event.body:
        raise ValueError("a tombstone cannot have a body")
    _put(out, to_bytes(event.body), 0 if event.tombstone else 1, "body", MAX_BODY_BYTES)
    _put_label(out, event.dedup_key, "dedup key")
    if not 0 <= event.priority <= 255:
        raise ValueError("a priority must be from 0 to 255")
    _put_uint(out, event.priority)
    _put_duration(out, event.delay)
    out.append(event.ttl is not None)
    if event.ttl is not None:
        _put_duration(out, event.ttl)
    return bytes(out)


def event_json(event: Event) -> str:
    encode_event(event)

    def exact(value: str | bytes) -> str:
        return b64encode(to_bytes(value)).decode()

    fields: dict[str, Any] = {
        "body_base64": exact(event.body),
        "key_base64": exact(event.key),
        "headers_base64": {name: exact(value) for name, value in (event.headers or {}).items()},
        "type": event.type,
        "version": event.version,
        "content_type": event.content_type,
        "dedup_key": event.dedup_key,
        "priority": event.priority,
        "delay": event.delay and duration(event.delay),
        "ttl": event.ttl is not None and duration(event.ttl),
        "tombstone": event.tombstone,
    }
    return json.dumps({name: value for name, value in fields.items() if value})


def encode_acks(receipts: Sequence[str], duplicate: bool) -> bytes:
    out = bytearray(len(receipts).to_bytes(8, "little"))
    out.append(duplicate)
    for receipt in receipts:
        _put(out, receipt.encode(), 1, "receipt", MAX_LABEL_BYTES)
    return bytes(out)


def _malformed() -> WaybillError:
    return WaybillError(f"the answer is not valid {MEDIA_TYPE}")


class _Reader:
    __slots__ = ("at", "count", "data")

    def __init__(self, data: bytes) -> None:
        self.data, self.at, self.count = data, 8, int.from_bytes(data[:8], "little")
        if len(data) < 8 or self.count > len(data):
            raise _malformed()

    def uint(self) -> int:
        n = shift = 0
        while True:
            try:
                byte = self.data[self.at]
            except IndexError:
                raise _malformed() from None
            self.at += 1
            if byte < 0x80:
                return n | byte << shift
            n |= (byte & 0x7F) << shift
            shift += 7

    def signed(self) -> int:
        n = self.uint()
        return n >> 1 ^ -(n & 1)

    def take(self, length: int) -> bytes:
        start = self.at
        self.at += length
        if self.at > len(self.data):
            raise _malformed()
        return self.data[start : self.at]

    def text(self, bias: int = 0) -> str:
        length = self.uint() - bias
        return to_text(self.take(length)) if length > 0 else ""


def decode_placements(data: bytes) -> list[Placement]:
    r = _Reader(data)
    return [Placement(r.text(1), r.signed(), r.signed(), bool(r.uint()), bool(r.uint())) for _ in range(r.count)]


def decode_results(data: bytes) -> list[bool]:
    r = _Reader(data)
    return [bool(accepted) for accepted in r.take(r.count)]


def decode_deliveries(data: bytes) -> list[Delivery]:
    r = _Reader(data)
    key_ending, lease = r.text(), r.signed() / 1e9
    deliveries = []
    for _ in range(r.count):
        event_id = r.text(1)
        delivery = Delivery(
            event_id=event_id,
            idempotency_key=event_id + key_ending,
            lease=lease,
            receipt=r.text(1),
            attempt=r.uint(),
            generation=r.uint(),
            topic=r.text(),
            time=datetime.fromtimestamp(r.signed() / 1000, timezone.utc),
            key=r.text(1),
            type=r.text(),
            version=r.text(),
            content_type=r.text(),
            headers={r.text(): r.text(1) for _ in range(r.uint())},
        )
        if length := r.uint():
            delivery.body = r.take(length - 1)
        else:
            delivery.tombstone = True
        deliveries.append(delivery)
    while r.at < len(data):
        deliveries[r.uint()].from_server = True
    return deliveries
