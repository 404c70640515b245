"""The events that are published in the commit that acks a delivery."""

import json
from collections.abc import Sequence

from . import _wire
from ._types import Event


class Output:
    """Collects the events of one transaction. It copies them, and sends nothing by itself."""

    __slots__ = ("_entries",)

    def __init__(self) -> None:
        self._entries: list[str] = []

    def publish(self, topic: str, *events: Event) -> None:
        """Add events for a topic."""
        self._add("topic", topic, events)

    def enqueue(self, subscription: str, *events: Event) -> None:
        """Add events that go straight to a subscription."""
        self._add("subscription", subscription, events)

    def _add(self, kind: str, name: str, events: Sequence[Event]) -> None:
        if events:
            self._entries.append(f'{{"{kind}":{json.dumps(name)},"events":[{",".join(map(_wire.event_json, events))}]}}')


def entries_of(output: Output | None) -> list[str]:
    return output._entries if output else []
