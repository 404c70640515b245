"""The blocking client."""

from __future__ import annotations

import inspect
import queue
import threading
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import httpx

from ._api import DEFAULT_SERVER, Api, ClientOptions, http_settings
from ._batcher import BUFFER_BYTES, Batch, Batcher
from ._consumer import ConsumeOptions, Consumer
from ._errors import Failure
from ._results import Output, entries_of
from ._runtime import finish, refuse_awaitable
from ._types import Delivery, Event, Placement, Transacted

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class _Latch:
    def __init__(self) -> None:
        self._event = threading.Event()

    def set(self) -> None:
        self._event.set()

    def is_set(self) -> bool:
        return self._event.is_set()

    async def wait(self, timeout: float | None = None) -> bool:
        return self._event.wait(None if timeout is None else min(timeout, threading.TIMEOUT_MAX))


class _Queue:
    def __init__(self) -> None:
        self._items: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def put_nowait(self, item: Any) -> None:
        self._items.put(item)

    def qsize(self) -> int:
        return self._items.qsize()

    async def get(self) -> Any:
        return self._items.get()


class _Threads:
    def __init__(self, http: httpx.Client) -> None:
        self._http = http

    def latch(self) -> _Latch:
        return _Latch()

    def queue(self) -> _Queue:
        return _Queue()

    async def send(self, method: str, url: str, headers: dict[str, bytes], body: bytes, timeout: float) -> httpx.Response:
        sent = [(name.encode(), value) for name, value in headers.items()]
        return self._http.request(method, url, headers=sent, content=body, timeout=timeout, follow_redirects=False)

    async def resolve(self, returned: object) -> None:
        refuse_awaitable(returned)

    def spawn(self, work: Coroutine[Any, Any, None]) -> Callable[[], object]:
        threading.Thread(target=finish, args=(work,), name="waybill", daemon=True).start()
        return lambda: None


class Client:
    """Talks to one server. Any number of threads may share it. Durations are in seconds."""

    def __init__(self, server: str = DEFAULT_SERVER, *, http: httpx.Client | None = None, **options: Unpack[ClientOptions]) -> None:
        self._http, self._owns_http = http or httpx.Client(**http_settings(server)), http is None
        self._api = Api(_Threads(self._http), server, options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections, unless they belong to an http client that was passed in."""
        if self._owns_http:
            self._http.close()

    def publish(self, topic: str, event: Event) -> Placement:
        """Return once the event is durable. However many attempts reach the server, it is stored once."""
        return self.publish_batch(topic, [event])[0]

    def publish_batch(self, topic: str, events: Iterable[Event]) -> list[Placement]:
        """Publish several events, of which all are stored or none."""
        return finish(self._api.publish("topics", topic, events))

    def enqueue(self, subscription: str, events: Iterable[Event]) -> list[Placement]:
        """Send a batch straight to one subscription, with no topic between."""
        return finish(self._api.publish("subscriptions", subscription, events))

    def publisher(self, topic: str, *, buffer_bytes: int = BUFFER_BYTES) -> Publisher:
        """Return a publisher that gathers single events into batches. Use it in a with statement."""
        return Publisher(Batcher(self._api, topic, buffer_bytes))

    def consume(self, subscription: str, handler: Callable[[Delivery], object], **options: Unpack[ConsumeOptions]) -> None:
        """Call handler, in other threads, for each delivery until stopped. Returning acks it, and raising nacks it."""
        self._consume(subscription, handler, False, options)

    def process(self, subscription: str, handler: Callable[[Delivery, Output], object], **options: Unpack[ConsumeOptions]) -> None:
        """Consume, and publish what handler gives to its Output in the commit that acks the delivery."""
        self._consume(subscription, handler, True, options)

    def _consume(self, subscription: str, handler: Callable[..., object], outputs: bool, options: ConsumeOptions) -> None:
        if inspect.iscoroutinefunction(handler):
            raise TypeError("an async handler needs an AsyncClient")
        finish(Consumer(self._api, subscription, handler, outputs, options).run())

    def transact(
        self, acks: Mapping[str, Sequence[str]], output: Output | None = None, *, idempotency_key: str | None = None
    ) -> Transacted:
        """Ack each subscription's receipts and publish output, all or none. A stale receipt gives status 409."""
        return finish(self._api.transact(acks, entries_of(output), idempotency_key))

    def receive(self, subscription: str, *, limit: int = 1, wait: float = 0, lease: float | None = None) -> list[Delivery]:
        """Lease deliveries, for a loop of your own. It is not retried."""
        return finish(self._api.receive(subscription, limit, wait, lease))

    def ack(self, subscription: str, receipts: Sequence[str], *, duplicate: bool = False) -> list[bool]:
        """Settle deliveries. Here and in nack, extend and release, False marks a stale receipt."""
        return finish(self._api.ack(subscription, receipts, duplicate))

    def nack(self, subscription: str, receipts: Sequence[str], failure: Failure) -> list[bool]:
        """Record a failed attempt."""
        return finish(self._api.nack(subscription, receipts, failure))

    def extend(self, subscription: str, receipts: Sequence[str], lease: float) -> list[bool]:
        """Make leases end that long from now."""
        return finish(self._api.extend(subscription, receipts, lease))

    def release(self, subscription: str, receipts: Sequence[str]) -> list[bool]:
        """Give back deliveries that were never worked on, at no cost to their retry budget."""
        return finish(self._api.release(subscription, receipts))

    def request(self, method: str, route: str, body: object = None) -> Any:
        """Call any JSON route, once. waybill.path() escapes the names in a route."""
        return finish(self._api.request(method, route, body))


class Pending:
    """The result to come of one send."""

    __slots__ = ("_batch", "_index")

    def __init__(self, batch: Batch, index: int) -> None:
        self._batch, self._index = batch, index

    def result(self) -> Placement:
        """Wait until the event is durable, or raise why it is not."""
        return finish(self._batch.placement(self._index))


class Publisher:
    """Stores events in the order given, in batches. Client.publisher() makes one."""

    def __init__(self, batcher: Batcher) -> None:
        self._batcher = batcher

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(self, event: Event) -> Pending:
        """Buffer the event, waiting only while the buffer is full. After a failure this raises it until flush() has."""
        return Pending(*finish(self._batcher.add(event)))

    def flush(self) -> None:
        """Wait for every event sent so far, and raise the failure if there was one."""
        finish(self._batcher.flush())

    def close(self) -> None:
        """Refuse further events, and flush."""
        finish(self._batcher.close())
