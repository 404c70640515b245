"""The errors that the client raises, and those that a handler raises."""

import asyncio
import math
from typing import Literal, get_args

import httpx

ErrorClass = Literal["timeout", "rate_limited", "auth", "unavailable", "rejected", "worker_lost", "gone", "invalid_payload"]

MAX_EXCERPT_BYTES = 256


class WaybillError(Exception):
    """A request was refused, or got no answer."""

    def __init__(self, message: str, *, status: int = 0, retryable: bool = False) -> None:
        super().__init__(message)
        self.status = status
        """The HTTP status, or 0 if there was none."""
        self.retryable = retryable
        """The same request may work later. It may also have worked already."""
        self.retry_after = 0.0
        self.quota = ""
        """The namespace's quota that refused the request, if one did."""


class Failure(Exception):
    """Raise this in a handler to give the failure a class. invalid_payload makes a dead letter at once."""

    def __init__(self, error_class: ErrorClass, message: str = "", retry_after: float = 0) -> None:
        if error_class not in get_args(ErrorClass):
            raise ValueError(f"{error_class!r} is not one of {', '.join(get_args(ErrorClass))}")
        if not math.isfinite(retry_after):
            raise ValueError("retry_after must be a number of seconds")
        super().__init__(error_class, message, retry_after)
        self.error_class: ErrorClass = error_class
        self.message = message or error_class
        self.retry_after = max(retry_after, 0)
        """The next attempt waits at least this many seconds."""

    def __str__(self) -> str:
        return self.message

    @property
    def excerpt(self) -> str:
        """As much of the message as a delivery record keeps."""
        return self.message.encode("utf-8", "replace")[:MAX_EXCERPT_BYTES].decode("utf-8", "ignore")


class Duplicate(Exception):
    """Raise this in a handler for a repeat that it recognised and did not apply again."""


def failure_of(error: BaseException) -> Failure:
    if isinstance(error, Failure):
        return error
    message = f"{type(error).__name__}: {error}"
    if isinstance(error, (TimeoutError, asyncio.TimeoutError, httpx.TimeoutException)):
        return Failure("timeout", message)
    if isinstance(error, (ConnectionError, httpx.NetworkError)):
        return Failure("unavailable", message)
    return Failure("rejected", message)
