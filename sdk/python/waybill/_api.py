"""The requests of the HTTP API, and when to repeat them."""

import json
import random
import secrets
import ssl
import time
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict
from urllib.parse import quote, unquote, urlsplit

import httpx

from . import _wire
from ._errors import Failure, WaybillError
from ._runtime import Runtime
from ._types import Delivery, Event, Placement, Transacted, to_bytes

DEFAULT_SERVER = "http://127.0.0.1:7420"

ATTEMPT_TIMEOUT_SECONDS = 60.0
FIRST_BACKOFF_SECONDS = 0.025
MAX_BACKOFF_SECONDS = 2.0
RETRYABLE_STATUSES = (408, 429, 502, 503, 504)
RATE_QUOTA = "publish_bytes_per_second"

JSON = {"Content-Type": "application/json", "Accept": "application/json"}
BINARY = {"Content-Type": _wire.MEDIA_TYPE, "Accept": _wire.MEDIA_TYPE}


class ClientOptions(TypedDict, total=False):
    secret: str | None
    """Sent as a bearer token or, with user, by basic authentication."""
    user: str | None
    namespace: str | None
    """The user's own by default."""
    retry_for: float
    """For how many seconds a publish, transaction or report is retried: 30 by default."""


def path(*segments: str) -> str:
    """Join segments into a path for request(), escaping each, so that a name may hold any character."""
    return "".join("/" + ("%2E" * len(s) if s in (".", "..") else quote(to_bytes(s), safe="")) for s in segments)


def http_settings(server: str) -> dict[str, Any]:
    """Settings for httpx, which by itself would send even a request for this machine to a proxy."""
    url = urlsplit(server)
    local = url.scheme == "http" and url.hostname in ("localhost", "127.0.0.1", "::1")
    return {"trust_env": not local, "limits": httpx.Limits(max_connections=None, max_keepalive_connections=32)}


class Backoff:
    """Spaces the retries of one request."""

    def __init__(self) -> None:
        self._ceiling = 0.0

    def after(self, error: WaybillError) -> float:
        self._ceiling = min(max(2 * self._ceiling, FIRST_BACKOFF_SECONDS), MAX_BACKOFF_SECONDS)
        return max(random.uniform(self._ceiling / 2, self._ceiling), min(error.retry_after, MAX_BACKOFF_SECONDS))


class Api:
    def __init__(self, runtime: Runtime, server: str, options: ClientOptions) -> None:
        check_names(options, ClientOptions.__annotations__)
        url = urlsplit(server)
        if url.scheme not in ("http", "https") or not url.hostname or url.query or url.fragment:
            # The URL is left out because it may hold a password.
            raise ValueError(f"the server must be an http or https URL, such as {DEFAULT_SERVER}")
        self.runtime = runtime
        self._base = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"
        self._retry_for = options.get("retry_for", 30)
        user, secret = options.get("user"), (options.get("secret") or "").strip(" \t\r\n\ufeff")
        if url.password is not None and not secret:
            user, secret = unquote(url.username or ""), unquote(url.password)
        self._headers = {"Waybill-Namespace": options.get("namespace") or ""}
        if user:
            self._headers["Authorization"] = "Basic " + b64encode(f"{user}:{secret}".encode()).decode()
        elif secret:
            self._headers["Authorization"] = "Bearer " + secret
        if not all(value.isprintable() for value in self._headers.values()):
            # httpx would quote the secret in its own error.
            raise ValueError("the secret or the namespace holds a control character")

    async def request(self, method: str, route: str, body: object) -> Any:
        if not route.startswith("/"):
            raise ValueError("a route must start with /, as /v1/status does")
        answer = await self._once(method, route, JSON, b"" if body is None else json.dumps(body).encode())
        return json.loads(answer) if answer else None

    async def publish(self, kind: str, name: str, events: Iterable[Event]) -> list[Placement]:
        return await self.publish_encoded(kind, name, [_wire.encode_event(event) for event in events])

    async def publish_encoded(self, kind: str, name: str, events: Sequence[bytes]) -> list[Placement]:
        if not events:
            return []
        headers = BINARY | {"Idempotency-Key": secrets.token_hex(16)}
        placements = _wire.decode_placements(await self._retried(path("v1", kind, name, "batch"), headers, _wire.message(events)))
        if len(placements) != len(events):
            raise WaybillError(f"the server placed {len(placements)} events of {len(events)}")
        return placements

    async def transact(self, acks: Mapping[str, Sequence[str]], publishes: Sequence[str], key: str | None = None) -> Transacted:
        """Each of publishes is the JSON of one entry."""
        settled = json.dumps([{"subscription": name, "receipts": receipts} for name, receipts in acks.items()])
        body = f'{{"acks":{settled},"publishes":[{",".join(publishes)}]}}'
        headers = JSON | {"Idempotency-Key": key or secrets.token_hex(16)}
        answer = json.loads(await self._retried("/v1/transact", headers, body.encode()))
        placements = [
            Placement(e["id"], e["partition"], e["offset"], e["duplicate"], e.get("overflowed", False))
            for published in answer["publishes"] or ()
            for e in published["events"]
        ]
        return Transacted(answer["duplicate"], placements)

    async def receive(self, subscription: str, limit: int, wait: float, lease: float | None) -> list[Delivery]:
        body = {"max": limit, "wait": _wire.duration(wait)} | ({"lease": _wire.duration(lease)} if lease else {})
        headers = JSON | {"Accept": _wire.MEDIA_TYPE, "Waybill-Origins": "true"}
        route = path("v1", "subscriptions", subscription, "receive")
        answer = await self._once("POST", route, headers, json.dumps(body).encode(), wait + ATTEMPT_TIMEOUT_SECONDS)
        return _wire.decode_deliveries(answer)

    async def ack(self, subscription: str, receipts: Sequence[str], duplicate: bool = False) -> list[bool]:
        route = path("v1", "subscriptions", subscription, "ack")
        return _wire.decode_results(await self._retried(route, BINARY, _wire.encode_acks(receipts, duplicate)))

    async def nack(self, subscription: str, receipts: Sequence[str], failure: Failure) -> list[bool]:
        fields = {"class": failure.error_class, "excerpt": failure.excerpt, "retry_after": _wire.duration(failure.retry_after)}
        return await self._report(subscription, "nack", receipts, fields)

    async def extend(self, subscription: str, receipts: Sequence[str], lease: float) -> list[bool]:
        # An attempt that hangs must end while there is still time for another.
        timeout = min(max(lease / 3, 1), ATTEMPT_TIMEOUT_SECONDS)
        return await self._report(subscription, "extend", receipts, {"lease": _wire.duration(lease)}, timeout)

    async def release(self, subscription: str, receipts: Sequence[str]) -> list[bool]:
        return await self._report(subscription, "release", receipts, {})

    async def _report(
        self, subscription: str, verb: str, receipts: Sequence[str], fields: dict[str, str], timeout: float = ATTEMPT_TIMEOUT_SECONDS
    ) -> list[bool]:
        body = json.dumps({"receipts": receipts, **fields}).encode()
        answer = await self._retried(path("v1", "subscriptions", subscription, verb), JSON, body, timeout)
        return [result == "ok" for result in json.loads(answer)["results"]]

    async def _retried(self, route: str, headers: dict[str, str], body: bytes, timeout: float = ATTEMPT_TIMEOUT_SECONDS) -> bytes:
        """For a request that is safe to repeat, because it has an idempotency key or names one attempt."""
        backoff, give_up_at = Backoff(), None
        while True:
            try:
                return await self._once("POST", route, headers, body, timeout)
            except WaybillError as error:
                # Waiting is sure to end a refusal by the namespace's rate, so that never uses up the time.
                if give_up_at is None or error.quota == RATE_QUOTA:
                    give_up_at = time.monotonic() + self._retry_for
                if not error.retryable or time.monotonic() >= give_up_at:
                    raise
                await self.runtime.latch().wait(backoff.after(error))

    async def _once(
        self, method: str, route: str, headers: dict[str, str], body: bytes, timeout: float = ATTEMPT_TIMEOUT_SECONDS
    ) -> bytes:
        encoded = {name: value.encode() for name, value in (self._headers | headers).items() if value}
        try:
            response = await self.runtime.send(method, self._base + route, encoded, body, timeout)
        except httpx.TransportError as error:
            message = f"no answer from {self._base}: {str(error) or type(error).__name__}"
            raise WaybillError(message, retryable=_may_pass(error)) from error
        if response.status_code >= 300:
            raise _refusal(response)
        return response.content


def check_names(options: Iterable[str], known: Iterable[str]) -> None:
    if unknown := sorted(set(options) - set(known)):
        raise TypeError(f"there is no option {unknown[0]!r}")


def _may_pass(error: BaseException | None) -> bool:
    if error is None:
        return True
    lasting = (ssl.SSLCertVerificationError, httpx.LocalProtocolError)
    return not isinstance(error, lasting) and _may_pass(error.__cause__ or error.__context__)


def _refusal(response: httpx.Response) -> WaybillError:
    status = response.status_code
    try:
        detail = str(response.json()["detail"])
    except (ValueError, LookupError, TypeError):
        detail = f"the server answered {status} {response.reason_phrase}"
    error = WaybillError(detail, status=status, retryable=status in RETRYABLE_STATUSES)
    error.quota = response.headers.get("Waybill-Quota", "")
    if (seconds := response.headers.get("Retry-After", "")).isdecimal():
        error.retry_after = float(seconds)
    return error
