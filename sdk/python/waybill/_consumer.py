"""The lease loop: receive, handle, extend and report."""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Callable, Coroutine
from typing import Any, Protocol, TypedDict

from ._api import Api, Backoff, check_names
from ._errors import Duplicate, Failure, WaybillError
from ._reports import Lease, Reporter
from ._results import Output
from ._runtime import Latch, Queue
from ._types import Delivery

log = logging.getLogger("waybill")

MAX_RECEIPTS = 10_000
MAX_PREFETCH_BYTES = 64 << 20
PREFETCH_PER_HANDLER = 16
RENEWALS_PER_LEASE = 3
# A blocked thread cannot be interrupted, so a stop has to wait for the receive that is on its way.
POLL_SECONDS = 1.0
TICK_SECONDS = 0.1
LAST_REPORT_SECONDS = 10.0


class Stop(Protocol):
    def is_set(self) -> bool: ...


class ConsumeOptions(TypedDict, total=False):
    concurrency: int
    """Handlers at once: 1 by default. Key order holds with any number."""
    prefetch: int
    """Deliveries leased at once, handled or not: by default 16 for each handler."""
    lease: float | None
    """Seconds, in place of the subscription's. Leases are extended, so this is how soon a dead worker is noticed."""
    max_deliveries: int | None
    """Return after this many, having leased no more."""
    stop: Stop
    """A threading.Event or an asyncio.Event. Setting it stops the consumer gracefully."""
    grace: float
    """Seconds that running handlers have after a stop: 30 by default."""
    on_error: Callable[[BaseException], object]
    """Hears of what the consumer survives. By default that goes to the logger "waybill"."""


class Consumer:
    """Passes each lease from _fetch, by _work, to a handler, and then by _finished to _report.

    None in a queue ends its reader. At most prefetch leases exist, which bounds both queues.
    """

    def __init__(self, api: Api, subscription: str, handler: Callable[..., object], outputs: bool, options: ConsumeOptions) -> None:
        check_names(options, ConsumeOptions.__annotations__)
        self._api, self._runtime, self._subscription = api, api.runtime, subscription
        self._handler, self._outputs, self._options = handler, outputs, options
        self._concurrency = options.get("concurrency", 1)
        self._prefetch = options.get("prefetch", PREFETCH_PER_HANDLER * self._concurrency)
        limit = options.get("max_deliveries")
        self._wanted = math.inf if limit is None else limit
        if self._concurrency < 1 or self._prefetch < 1 or self._wanted < 1 or (options.get("lease") or 0) < 0:
            raise ValueError("concurrency, prefetch, max_deliveries and lease must be positive")

        self._work: Queue[Lease | None] = self._runtime.queue()
        self._finished: Queue[Lease | None] = self._runtime.queue()
        self._stopping, self._ended = self._runtime.latch(), self._runtime.latch()
        self._stop: Stop = options.get("stop") or self._stopping
        self._cancels: list[Callable[[], object]] = []
        self._failure: BaseException | None = None
        self._lock = threading.Lock()
        self._held: set[Lease] = set()
        self._held_bytes = 0
        self._freed = self._runtime.latch()
        self._lease_seconds = 0.0
        self._renew_at = math.inf

    async def run(self) -> None:
        self._start(self._keep_alive())
        reported = self._start(self._report())
        first_handler = len(self._cancels)
        handled = [self._start(self._handle()) for _ in range(self._concurrency)]
        cancel_handlers = self._cancels[first_handler:]
        fetched = self._start(self._fetch())
        interrupted = True
        try:
            while not self._should_stop():
                await self._stopping.wait(TICK_SECONDS)
            interrupted = False
        finally:
            # Ctrl-C and the cancellation of this task come here too, and so stop as gracefully.
            try:
                await self._wind_down(fetched, handled, cancel_handlers, reported)
            finally:
                self._ended.set()
                for cancel in self._cancels:
                    cancel()
            if interrupted and self._failure:
                self._warn(self._failure)  # The interruption is what is raised.
        if self._failure:
            raise self._failure

    async def _wind_down(self, fetched: Latch, handled: list[Latch], cancels: list[Callable[[], object]], reported: Latch) -> None:
        self._stopping.set()
        self._freed.set()
        grace_ends = time.monotonic() + self._options.get("grace", 30)
        # With every handler busy, one more gives back what is waiting without waiting for them.
        handled.append(self._start(self._handle()))
        await fetched.wait(POLL_SECONDS + LAST_REPORT_SECONDS)
        for _ in handled:
            self._work.put_nowait(None)
        if not await _all_set(handled, grace_ends):
            for cancel in cancels:
                cancel()
            if not await _all_set(handled, time.monotonic() + 1):
                self._fail(WaybillError("handlers were still running after the grace, so their deliveries will come again"))
        self._finished.put_nowait(None)
        if not await reported.wait(LAST_REPORT_SECONDS):
            self._fail(WaybillError("the last results could not be reported, so their deliveries may come again"))

    def _start(self, work: Coroutine[Any, Any, None]) -> Latch:
        done = self._runtime.latch()

        async def guarded() -> None:
            try:
                await work
            except BaseException as error:  # noqa: BLE001 - run() raises it.
                self._fail(error)
            finally:
                done.set()

        self._cancels.append(self._runtime.spawn(guarded()))
        return done

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self._stopping.set()

    def _should_stop(self) -> bool:
        return self._stopping.is_set() or self._stop.is_set()

    def _warn(self, error: BaseException) -> None:
        if on_error := self._options.get("on_error"):
            on_error(error)
        else:
            expected = isinstance(error, (WaybillError, Failure))
            log.warning("consuming %s: %s", self._subscription, error, exc_info=None if expected else error)

    async def _fetch(self) -> None:
        backoff = Backoff()
        while self._wanted > 0:
            # The latch is replaced before the checks, so that no change after them is missed.
            freed = self._freed = self._runtime.latch()
            if self._should_stop():
                return
            # Asking for half at a time keeps one receive on its way while the other half is handled.
            room = int(min(self._prefetch - len(self._held), (self._prefetch + 1) // 2, MAX_RECEIPTS, self._wanted))
            if room == 0 or self._held_bytes >= MAX_PREFETCH_BYTES:
                await freed.wait()
                continue
            try:
                deliveries = await self._api.receive(self._subscription, room, POLL_SECONDS, self._options.get("lease"))
            except WaybillError as error:
                if not error.retryable:
                    raise
                self._warn(error)
                await self._stopping.wait(backoff.after(error))
                continue
            backoff = Backoff()
            if deliveries:
                self._hold(deliveries)

    def _hold(self, deliveries: list[Delivery]) -> None:
        leases = [Lease(delivery) for delivery in deliveries]
        with self._lock:
            self._lease_seconds = deliveries[0].lease
            self._renew_at = min(self._renew_at, time.monotonic() + self._lease_seconds / RENEWALS_PER_LEASE)
            self._wanted -= len(leases)
            self._held.update(leases)
            self._held_bytes += sum(lease.size for lease in leases)
        for lease in leases:
            self._work.put_nowait(lease)

    async def _handle(self) -> None:
        while lease := await self._work.get():
            lease.started = not lease.lost and not self._should_stop()
            try:
                if lease.started and self._outputs:
                    lease.output = Output()
                    await self._runtime.resolve(self._handler(lease.delivery, lease.output))
                elif lease.started:
                    await self._runtime.resolve(self._handler(lease.delivery))
            except (Failure, Duplicate) as error:
                lease.error = error
            except asyncio.CancelledError:
                lease.error = Failure("timeout", "the handler was cancelled")
            except BaseException as error:
                lease.error = error
                if not isinstance(error, Exception):
                    raise
                self._warn(error)
            finally:
                self._finished.put_nowait(lease)

    async def _report(self) -> None:
        """A batch is whatever finished while the one before was on its way."""
        reporter = Reporter(self._api, self._subscription, self._warn)
        more = True
        while more:
            taken = [await self._finished.get()]
            for _ in range(min(self._finished.qsize(), MAX_RECEIPTS - 1)):
                taken.append(await self._finished.get())
            batch = [lease for lease in taken if lease]
            more = len(batch) == len(taken)
            try:
                await reporter.report(batch)
            except WaybillError as error:
                if self._should_stop() or self._wanted == 0:
                    self._failure = self._failure or error
                else:
                    self._warn(error)
            with self._lock:
                self._held.difference_update(batch)
                self._held_bytes -= sum(lease.size for lease in batch)
                if self._wanted == 0 and not self._held:
                    self._stopping.set()
            self._freed.set()

    async def _keep_alive(self) -> None:
        """Extend every lease that needs it, when the oldest is due."""
        while not await self._ended.wait(max(min(self._renew_at - time.monotonic(), TICK_SECONDS), 0.01)):
            with self._lock:
                now, seconds = time.monotonic(), self._lease_seconds
                if now < self._renew_at:
                    continue
                leases = [lease for lease in self._held if lease.needs_renewal()]
                self._renew_at = now + seconds / RENEWALS_PER_LEASE if self._held else math.inf
            for start in range(0, len(leases), MAX_RECEIPTS):
                await self._renew(leases[start : start + MAX_RECEIPTS], seconds)

    async def _renew(self, leases: list[Lease], seconds: float) -> None:
        try:
            accepted = await self._api.extend(self._subscription, [lease.receipt for lease in leases], seconds)
        except WaybillError as error:
            self._warn(error)
            return
        lost = [lease for lease, ok in zip(leases, accepted, strict=True) if not ok and not lease.reported]
        for lease in lost:
            lease.lost = True
        if lost:
            self._warn(WaybillError(f"lost {len(lost)} leases, whose deliveries another worker may now have"))


async def _all_set(latches: list[Latch], deadline: float) -> bool:
    for latch in latches:
        if not await latch.wait(max(deadline - time.monotonic(), 0)):
            return False
    return True
