"""All that the client's logic needs from threads or from asyncio.

The logic is written once, as coroutines that await nothing but a Runtime. With asyncio those awaits
suspend. With threads they block instead, so each coroutine runs to its end in one step, with no
event loop. The logic must therefore be safe under threads, and hold no lock across an await.
"""

import inspect
from collections.abc import Callable, Coroutine
from typing import Any, Protocol, TypeVar

import httpx

T = TypeVar("T")


class Latch(Protocol):
    def set(self) -> None: ...
    def is_set(self) -> bool: ...
    async def wait(self, timeout: float | None = None) -> bool: ...


class Queue(Protocol[T]):
    def put_nowait(self, item: T, /) -> None: ...
    def qsize(self) -> int: ...
    async def get(self) -> T: ...


class Runtime(Protocol):
    def latch(self) -> Latch: ...
    def queue(self) -> Queue[Any]: ...
    async def send(self, method: str, url: str, headers: dict[str, bytes], body: bytes, timeout: float) -> httpx.Response: ...

    async def resolve(self, returned: object) -> None:
        """Finish what a handler returned, if that is an awaitable."""

    def spawn(self, work: Coroutine[Any, Any, None]) -> Callable[[], object]:
        """Run work beside the caller, and return what cancels it where that is possible."""


def finish(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends."""
    try:
        work.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise RuntimeError("a blocking call was suspended")


def refuse_awaitable(returned: object) -> None:
    """Fail a handler whose work has not run, which would otherwise be acked."""
    if returned is not None and inspect.isawaitable(returned):
        if inspect.iscoroutine(returned):
            returned.close()
        raise TypeError("an async function was given to a blocking call: use its asyncio form")
