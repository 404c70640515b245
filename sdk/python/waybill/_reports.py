"""Tells the server how deliveries went."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from ._api import Api
from ._errors import Duplicate, Failure, WaybillError, failure_of
from ._results import Output, entries_of
from ._types import Delivery

# With their receipts, results of this size stay under the 1 MiB that nginx lets through by default.
TRANSACTION_BYTES = 512 << 10


class Lease:
    __slots__ = ("delivery", "error", "lost", "output", "receipt", "reported", "size", "started")

    def __init__(self, delivery: Delivery) -> None:
        # The receipt and the size are copies, because a handler may change its Delivery.
        self.delivery, self.receipt, self.size = delivery, delivery.receipt, len(delivery.body)
        self.started = self.reported = self.lost = False
        self.output: Output | None = None
        self.error: BaseException | None = None

    def needs_renewal(self) -> bool:
        """One that has been reported needs none, unless it has results, which a quota can make wait."""
        return not self.lost and (not self.reported or (self.error is None and bool(entries_of(self.output))))


def _sending(leases: list[Lease]) -> list[str]:
    """Return the receipts. A lease is extended until its own request goes, which may be after many others."""
    for lease in leases:
        lease.reported = True
    return [lease.receipt for lease in leases]


class Reporter:
    def __init__(self, api: Api, subscription: str, warn: Callable[[BaseException], None]) -> None:
        self._api, self._subscription, self._warn = api, subscription, warn

    async def report(self, leases: Sequence[Lease]) -> None:
        """Send every result that can be sent, and then raise the first error."""
        settled: dict[str, list[Lease]] = defaultdict(list)
        failed: dict[tuple[str, str, float], tuple[Failure, list[Lease]]] = {}
        transactions: list[list[Lease]] = []
        room = 0
        for lease in leases:
            if not lease.started:
                if not lease.lost:
                    settled["release"].append(lease)
            elif isinstance(lease.error, Duplicate):
                settled["duplicate"].append(lease)
            elif lease.error is not None:
                f = failure_of(lease.error)
                failed.setdefault((f.error_class, f.excerpt, f.retry_after), (f, []))[1].append(lease)
            elif entries := entries_of(lease.output):
                size = sum(map(len, entries))
                if size > room:
                    transactions.append([])
                    room = TRANSACTION_BYTES
                transactions[-1].append(lease)
                room -= size
            else:
                settled["ack"].append(lease)

        requests = [self._settle(verb, group) for verb, group in settled.items()]
        requests += [self._commit(group) for group in transactions]
        requests += [self._nack(*group) for group in failed.values()]
        errors = []
        try:
            for request in requests:
                try:
                    await request
                except WaybillError as error:
                    errors.append(error)
        finally:
            for request in requests:
                request.close()
        if errors:
            raise WaybillError(f"results could not be reported, so their deliveries may come again: {errors[0]}") from errors[0]

    async def _settle(self, verb: str, leases: list[Lease]) -> None:
        receipts = _sending(leases)
        if verb == "release":
            await self._api.release(self._subscription, receipts)
        else:
            self._note_stale(await self._api.ack(self._subscription, receipts, verb == "duplicate"))

    async def _nack(self, failure: Failure, leases: list[Lease]) -> None:
        self._note_stale(await self._api.nack(self._subscription, _sending(leases), failure))

    def _note_stale(self, accepted: list[bool]) -> None:
        if not all(accepted):
            self._warn(WaybillError("a result came too late: a lease had run out, or its delivery was discarded"))

    async def _commit(self, leases: list[Lease]) -> None:
        """Narrow a refusal down to the deliveries that cause it. That is safe because a receipt commits only once."""
        receipts = _sending(leases)
        try:
            done = await self._api.transact({self._subscription: receipts}, [e for x in leases for e in entries_of(x.output)])
        except WaybillError as error:
            if error.retryable or error.status // 100 != 4:
                raise
            if half := len(leases) // 2:
                try:
                    await self._commit(leases[:half])
                finally:
                    await self._commit(leases[half:])
            elif error.status == 409:
                self._warn(WaybillError(f"the results of a delivery came too late, and were dropped: {error}"))
            else:
                failure = Failure("auth" if error.status in (401, 403) else "rejected", f"its results were refused: {error}")
                self._warn(failure)
                await self._nack(failure, leases)
        else:
            if overflowed := sum(placed.overflowed for placed in done.placements):
                self._warn(WaybillError(f"a subscription at its length limit rejected {overflowed} results"))
