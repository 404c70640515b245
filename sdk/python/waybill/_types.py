"""What is published, and what is delivered."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime


def to_bytes(value: str | bytes) -> bytes:
    """Return the exact bytes of a delivery's key or header, even if they are not UTF-8."""
    return value.encode("utf-8", "surrogateescape") if isinstance(value, str) else value


def to_text(value: bytes) -> str:
    return value.decode("utf-8", "surrogateescape")


@dataclass(slots=True)
class Event:
    """What a producer publishes. Text is sent as UTF-8, and durations are in seconds."""

    body: str | bytes = b""
    _: KW_ONLY
    key: str | bytes = ""
    """Picks the partition and the order."""
    type: str = ""
    """What bindings match, such as shipment.updated."""
    version: str = ""
    content_type: str = ""
    headers: Mapping[str, str | bytes] | None = None
    dedup_key: str = ""
    """A repeat within the topic's dedup window stores nothing."""
    priority: int = 0
    delay: float = 0
    ttl: float | None = None
    tombstone: bool = False
    """The event deletes its key, and has no body."""


@dataclass(slots=True)
class Placement:
    """What became of a published event."""

    id: str
    partition: int
    offset: int
    duplicate: bool = False
    """The event was already stored, and this is its first placement."""
    overflowed: bool = False
    """A subscription at its length limit rejected its delivery."""


@dataclass(slots=True)
class Transacted:
    """The answer to a transaction that has committed."""

    duplicate: bool
    """The same call had committed before, and this one did nothing."""
    placements: list[Placement]
    """One for each event, in the order in which they were given."""


@dataclass(slots=True)
class Delivery:
    """An event that was leased or pushed. A pushed one has no receipt, lease, topic or time."""

    event_id: str
    idempotency_key: str
    """The same on every attempt, redrive and replay."""
    receipt: str = ""
    attempt: int = 1
    generation: int = 0
    """0 until the first replay."""
    topic: str = ""
    time: datetime | None = None
    key: str = ""
    type: str = ""
    version: str = ""
    content_type: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    lease: float = 0
    tombstone: bool = False
    from_server: bool = False
    """The server itself published the event, as it does its alerts."""
