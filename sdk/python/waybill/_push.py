"""Checks the signature of a push, and answers it."""

import binascii
import hashlib
import hmac
import inspect
import logging
import math
import time
from base64 import b64decode, b64encode
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Protocol
from urllib.parse import unquote

from ._errors import Duplicate, Failure, failure_of
from ._runtime import refuse_awaitable
from ._types import Delivery
from ._wire import MAX_BODY_BYTES

log = logging.getLogger("waybill")

TOLERANCE_SECONDS = 300
STATUS_OF_CLASS = {"timeout": 504, "rate_limited": 429, "auth": 401, "unavailable": 503, "gone": 410, "invalid_payload": 422}


class Headers(Protocol):
    def items(self) -> Iterable[tuple[str, str]]: ...


@dataclass(slots=True)
class Answer:
    """The HTTP response to a push."""

    status: int = 204
    headers: dict[str, str] = field(default_factory=dict)
    body: str = ""


class Verifier:
    """Takes a subscription's push secret, or several of which any will do."""

    def __init__(self, secret: str, *more: str) -> None:
        self._keys = [_signing_key(s.strip(" \t\r\n\ufeff")) for s in (secret, *more)]

    def verify(self, headers: Headers, body: bytes) -> Delivery:
        """Return the delivery of a push, or raise a Failure of the class auth.

        The signature vouches for body, idempotency_key and event_id. Only TLS protects the other fields.
        """
        named = {name.lower(): value for name, value in headers.items()}
        key, message_id, timestamp = (named.get(name, "") for name in ("idempotency-key", "webhook-id", "webhook-timestamp"))
        if not named.get("webhook-signature"):
            raise _unverified("it has no Webhook-Signature, so the subscription may have no push secret")
        # Otherwise a copy of a request could be made to take effect again under another key.
        if not key or message_id != "msg_" + hashlib.sha256(key.encode("utf-8", "replace")).hexdigest()[:32]:
            raise _unverified("its Idempotency-Key is not the one that Webhook-Id stands for")
        if abs(time.time() - _count(timestamp)) > TOLERANCE_SECONDS:
            raise _unverified("its Webhook-Timestamp is more than five minutes from the receiver's clock")
        _check_size(len(body))
        signed = f"{message_id}.{timestamp}.".encode() + body
        expected = [b"v1," + b64encode(hmac.digest(k, signed, "sha256")) for k in self._keys]
        given = named["webhook-signature"].encode("utf-8", "replace").split()
        if not any(hmac.compare_digest(a, b) for a in expected for b in given):
            raise _unverified("its signature matches none of the receiver's secrets")
        return _delivery(key, named, body)

    def answer(self, headers: Headers, body: bytes, handler: Callable[[Delivery], object]) -> Answer:
        """Verify a push and run a handler that consume() could also run. The answer gives the record the same class."""
        try:
            refuse_awaitable(handler(self.verify(headers, body)))
        except Exception as error:  # noqa: BLE001 - The answer reports it.
            return _answer_to(error)
        return Answer()

    async def answer_async(
        self, headers: Headers, body: bytes | AsyncIterable[bytes], handler: Callable[[Delivery], Awaitable[object]]
    ) -> Answer:
        """The same for an async handler. A body that is given as a stream is read only up to the limit of an event."""
        try:
            returned: object = handler(self.verify(headers, body if isinstance(body, bytes) else await _read(body)))
            if inspect.isawaitable(returned):
                await returned
        except Exception as error:  # noqa: BLE001 - The answer reports it.
            return _answer_to(error)
        return Answer()


def _signing_key(secret: str) -> bytes:
    key = secret.encode()
    if secret.startswith("whsec_"):
        encoded = key.removeprefix(b"whsec_").rstrip(b"=")
        try:
            key = b64decode(encoded + b"=" * (-len(encoded) % 4), validate=True)
        except binascii.Error:
            raise ValueError("what follows whsec_ must be base64") from None
    if not key:
        raise ValueError("a push secret cannot be empty")
    return key


def _unverified(why: str) -> Failure:
    return Failure("auth", f"not a signed push: {why}")


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise Failure("invalid_payload", f"the body is over the limit of {MAX_BODY_BYTES} bytes")


async def _read(stream: AsyncIterable[bytes]) -> bytes:
    body = bytearray()
    async for chunk in stream:
        _check_size(len(body) + len(chunk))
        body += chunk
    return bytes(body)


def _count(text: str) -> int:
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 19 else 0


def _decode(text: str) -> str:
    return unquote(text, errors="surrogateescape")


def _delivery(idempotency_key: str, named: dict[str, str], body: bytes) -> Delivery:
    headers = {}
    for name, value in named.items():
        if name.startswith("waybill-header-"):
            headers[_decode(name.removeprefix("waybill-header-"))] = _decode(value)
        elif name.startswith("ce-"):
            headers["ce_" + _decode(name.removeprefix("ce-"))] = _decode(value)
        elif name in ("traceparent", "tracestate"):
            headers[name] = value
    return Delivery(
        event_id=idempotency_key.partition(":")[0],
        idempotency_key=idempotency_key,
        attempt=_count(named.get("waybill-attempt", "")),
        generation=_count(named.get("waybill-generation", "")),
        key=_decode(named.get("waybill-key", "")),
        type=_decode(named.get("waybill-type", "")),
        version=_decode(named.get("waybill-version", "")),
        content_type=named.get("content-type", ""),
        headers=headers,
        body=body,
        tombstone=not body and named.get("waybill-tombstone") == "true",
        from_server=named.get("waybill-from-server") == "true",
    )


def _answer_to(error: Exception) -> Answer:
    if isinstance(error, Duplicate):
        return Answer(headers={"Waybill-Duplicate": "true"})
    if not isinstance(error, Failure):
        log.warning("handling a push: %s", error, exc_info=error)
    failure = failure_of(error)
    headers = {"Content-Type": "text/plain; charset=utf-8"}
    if failure.retry_after:
        headers["Retry-After"] = str(math.ceil(failure.retry_after))
    # Waybill takes a 409, like any 4xx with no meaning of its own, as rejected.
    return Answer(STATUS_OF_CLASS.get(failure.error_class, 409), headers, failure.excerpt)
