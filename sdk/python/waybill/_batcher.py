"""Gathers single events into batches."""

import threading
from collections import deque
from collections.abc import Callable

from . import _wire
from ._api import Api
from ._errors import WaybillError
from ._runtime import Latch
from ._types import Event, Placement

# nginx by default refuses a request of more than 1 MiB.
BATCH_BYTES = (1 << 20) - 8
BUFFER_BYTES = 8 << 20


class Batch:
    def __init__(self, done: Latch) -> None:
        self.events: list[bytes] = []
        self.size = 0
        self.sealed = False
        self.done = done
        self.placements: list[Placement] = []
        self.error: BaseException | None = None

    async def placement(self, index: int) -> Placement:
        await self.done.wait()
        if self.error:
            raise self.error
        return self.placements[index]


class Batcher:
    """A batch is whatever arrived while the one before was being confirmed.

    Only one is on its way at a time, so events are stored in the order given. If a batch fails for
    good, those behind it fail too, since storing them would leave a gap in a key's events.
    """

    def __init__(self, api: Api, topic: str, buffer_bytes: int) -> None:
        if buffer_bytes < 1:
            raise ValueError("buffer_bytes must be positive")
        self._api, self._topic, self._buffer_bytes = api, topic, buffer_bytes
        self._lock = threading.Lock()
        # The first is on its way. A sender runs exactly while there is one.
        self._batches: deque[Batch] = deque()
        self._buffered = 0
        self._failure: BaseException | None = None
        self._closed = False
        self._sender: Callable[[], object] | None = None  # asyncio holds a task only weakly.

    async def add(self, event: Event) -> tuple[Batch, int]:
        encoded = _wire.encode_event(event)
        while True:
            with self._lock:
                if self._closed:
                    raise WaybillError("the publisher is closed")
                if self._failure:
                    raise self._failure
                if self._buffered < self._buffer_bytes:
                    return self._append(encoded)
                oldest = self._batches[0]
            await oldest.done.wait()

    def _append(self, encoded: bytes) -> tuple[Batch, int]:
        batches = self._batches
        idle = not batches
        if idle or batches[-1].sealed or batches[-1].size + len(encoded) > BATCH_BYTES:
            batches.append(Batch(self._api.runtime.latch()))
        batch = batches[-1]
        batch.events.append(encoded)
        batch.size += len(encoded)
        self._buffered += len(encoded)
        if idle:
            self._sender = self._api.runtime.spawn(self._send_all())
        return batch, len(batch.events) - 1

    async def _send_all(self) -> None:
        more = True
        while more:
            with self._lock:
                batch = self._batches[0]
                batch.sealed = True
            failure = None
            try:
                batch.placements = await self._api.publish_encoded("topics", self._topic, batch.events)
            except BaseException as error:  # noqa: BLE001 - Whoever waits for a batch gets the error.
                failure = error
            with self._lock:
                self._failure = failure
                for _ in range(len(self._batches) if failure else 1):
                    ended = self._batches.popleft()
                    self._buffered -= ended.size
                    ended.events, ended.error = [], failure
                    ended.done.set()
                more = bool(self._batches)

    async def flush(self) -> None:
        with self._lock:
            last = self._batches[-1] if self._batches else None
        if last:
            await last.done.wait()
        with self._lock:
            failure, self._failure = self._failure or (last.error if last else None), None
        if failure:
            raise failure

    async def close(self) -> None:
        with self._lock:
            self._closed = True
        await self.flush()
