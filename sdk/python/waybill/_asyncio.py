"""The client for asyncio."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import httpx

from ._api import DEFAULT_SERVER, Api, ClientOptions, http_settings
from ._batcher import BUFFER_BYTES, Batch, Batcher
from ._consumer import ConsumeOptions, Consumer
from ._errors import Failure
from ._results import Output, entries_of
from ._types import Delivery, Event, Placement, Transacted

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class _Latch:
    def __init__(self) -> None:
        self._event = asyncio.Event()

    def set(self) -> None:
        self._event.set()

    def is_set(self) -> bool:
        return self._event.is_set()

    async def wait(self, timeout: float | None = None) -> bool:
        if not self.is_set():
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._event.wait(), timeout)
        return self.is_set()


class _Tasks:
    def __init__(self, http: httpx.AsyncClient) -> None:
        self._http = http

    def latch(self) -> _Latch:
        return _Latch()

    def queue(self) -> asyncio.Queue[Any]:
        return asyncio.Queue()

    async def send(self, method: str, url: str, headers: dict[str, bytes], body: bytes, timeout: float) -> httpx.Response:
        sent = [(name.encode(), value) for name, value in headers.items()]
        return await self._http.request(method, url, headers=sent, content=body, timeout=timeout, follow_redirects=False)

    async def resolve(self, returned: object) -> None:
        if inspect.isawaitable(returned):
            await returned

    def spawn(self, work: Coroutine[Any, Any, None]) -> Callable[[], object]:
        return asyncio.create_task(work, name="waybill").cancel


class AsyncClient:
    """Talks to one server. The tasks of one event loop may share it. Durations are in seconds."""

    def __init__(self, server: str = DEFAULT_SERVER, *, http: httpx.AsyncClient | None = None, **options: Unpack[ClientOptions]) -> None:
        self._http, self._owns_http = http or httpx.AsyncClient(**http_settings(server)), http is None
        self._api = Api(_Tasks(self._http), server, options)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the connections, unless they belong to an http client that was passed in."""
        if self._owns_http:
            await self._http.aclose()

    async def publish(self, topic: str, event: Event) -> Placement:
        """Return once the event is durable. However many attempts reach the server, it is stored once."""
        return (await self.publish_batch(topic, [event]))[0]

    async def publish_batch(self, topic: str, events: Iterable[Event]) -> list[Placement]:
        """Publish several events, of which all are stored or none."""
        return await self._api.publish("topics", topic, events)

    async def enqueue(self, subscription: str, events: Iterable[Event]) -> list[Placement]:
        """Send a batch straight to one subscription, with no topic between."""
        return await self._api.publish("subscriptions", subscription, events)

    def publisher(self, topic: str, *, buffer_bytes: int = BUFFER_BYTES) -> AsyncPublisher:
        """Return a publisher that gathers single events into batches. Use it in an async with statement."""
        return AsyncPublisher(Batcher(self._api, topic, buffer_bytes))

    async def consume(self, subscription: str, handler: Callable[[Delivery], Awaitable[object]], **options: Unpack[ConsumeOptions]) -> None:
        """Await handler for each delivery until stopped or cancelled. Returning acks it, and raising nacks it."""
        await Consumer(self._api, subscription, handler, False, options).run()

    async def process(self, subscription: str, handler: Callable[[Delivery, Output], Awaitable[object]], **options: Unpack[ConsumeOptions]) -> None:
        """Consume, and publish what handler gives to its Output in the commit that acks the delivery."""
        await Consumer(self._api, subscription, handler, True, options).run()

    async def transact(
        self, acks: Mapping[str, Sequence[str]], output: Output | None = None, *, idempotency_key: str | None = None
    ) -> Transacted:
        """Ack each subscription's receipts and publish output, all or none. A stale receipt gives status 409."""
        return await self._api.transact(acks, entries_of(output), idempotency_key)

    async def receive(self, subscription: str, *, limit: int = 1, wait: float = 0, lease: float | None = None) -> list[Delivery]:
        """Lease deliveries, for a loop of your own. It is not retried."""
        return await self._api.receive(subscription, limit, wait, lease)

    async def ack(self, subscription: str, receipts: Sequence[str], *, duplicate: bool = False) -> list[bool]:
        """Settle deliveries. Here and in nack, extend and release, False marks a stale receipt."""
        return await self._api.ack(subscription, receipts, duplicate)

    async def nack(self, subscription: str, receipts: Sequence[str], failure: Failure) -> list[bool]:
        """Record a failed attempt."""
        return await self._api.nack(subscription, receipts, failure)

    async def extend(self, subscription: str, receipts: Sequence[str], lease: float) -> list[bool]:
        """Make leases end that long from now."""
        return await self._api.extend(subscription, receipts, lease)

    async def release(self, subscription: str, receipts: Sequence[str]) -> list[bool]:
        """Give back deliveries that were never worked on, at no cost to their retry budget."""
        return await self._api.release(subscription, receipts)

    async def request(self, method: str, route: str, body: object = None) -> Any:
        """Call any JSON route, once. waybill.path() escapes the names in a route."""
        return await self._api.request(method, route, body)


class AsyncPending:
    """The result to come of one send."""

    __slots__ = ("_batch", "_index")

    def __init__(self, batch: Batch, index: int) -> None:
        self._batch, self._index = batch, index

    async def result(self) -> Placement:
        """Wait until the event is durable, or raise why it is not."""
        return await self._batch.placement(self._index)


class AsyncPublisher:
    """Stores events in the order given, in batches. AsyncClient.publisher() makes one."""

    def __init__(self, batcher: Batcher) -> None:
        self._batcher = batcher

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def send(self, event: Event) -> AsyncPending:
        """Buffer the event, waiting only while the buffer is full. After a failure this raises it until flush() has."""
        return AsyncPending(*await self._batcher.add(event))

    async def flush(self) -> None:
        """Wait for every event sent so far, and raise the failure if there was one."""
        await self._batcher.flush()

    async def close(self) -> None:
        """Refuse further events, and flush."""
        await self._batcher.close()
