"""Suppresses duplicates in the caller's own PostgreSQL transaction."""

import re
from collections.abc import Awaitable
from typing import Any, Protocol

from ._errors import Duplicate
from ._runtime import refuse_awaitable
from ._types import Delivery


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...
    def execute(self, query: Any, params: Any, /) -> object: ...


class AsyncCursor(Protocol):
    @property
    def rowcount(self) -> int: ...
    def execute(self, query: Any, params: Any, /) -> Awaitable[object]: ...


class Keys:
    """The table of the idempotency keys that have taken effect. It is the one that Go's receiver package uses.

    With handle_replays, a delivery takes effect once more for each replay that an operator asks for.
    """

    def __init__(self, table: str = "waybill_received", *, handle_replays: bool = False) -> None:
        name = re.fullmatch(r"(?:[a-z_][a-z0-9_]{0,62}\.)?([a-z_][a-z0-9_]{0,49})", table)
        if not name:
            raise ValueError(f"the table {table!r} must be NAME or SCHEMA.NAME, with a NAME of up to 50 of a-z, 0-9 and _")
        quoted = '"' + table.replace(".", '"."') + '"'
        self.schema = f"""CREATE TABLE IF NOT EXISTS {quoted} (
    idempotency_key text COLLATE "C" PRIMARY KEY,
    generation      bigint NOT NULL,
    handled_at      timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX IF NOT EXISTS "{name[1]}_handled_at" ON {quoted} (handled_at);
"""
        """The SQL that makes the table, for a migration."""
        on_replay = "UPDATE SET generation = excluded.generation, handled_at = now() WHERE handled.generation < excluded.generation"
        self._insert = (
            f"INSERT INTO {quoted} AS handled (idempotency_key, generation) VALUES (%s, %s) "
            f"ON CONFLICT (idempotency_key) DO {on_replay if handle_replays else 'NOTHING'}"
        )

    def record(self, cursor: Cursor, delivery: Delivery) -> None:
        """Store the delivery's key in the cursor's transaction, or raise Duplicate if it has been committed before.

        Call it first in the transaction. A concurrent repeat then waits here, and takes over if this attempt fails.
        """
        refuse_awaitable(cursor.execute(self._insert, _parameters(cursor, delivery)))
        _check_stored(cursor.rowcount, delivery)

    async def record_async(self, cursor: AsyncCursor, delivery: Delivery) -> None:
        """The same for an async cursor."""
        await cursor.execute(self._insert, _parameters(cursor, delivery))
        _check_stored(cursor.rowcount, delivery)


def _check_stored(rows: int, delivery: Delivery) -> None:
    if rows == 0:
        raise Duplicate(delivery.idempotency_key)
    if rows != 1:
        raise ValueError("the cursor does not tell its row count, as in pipeline mode, so a repeat cannot be recognised")


def _parameters(cursor: Any, delivery: Delivery) -> tuple[str, int]:
    if not delivery.idempotency_key:
        raise ValueError("the delivery has no idempotency key")
    # A key that committed alone would make a duplicate of the retry of work that then failed.
    connection: Any = getattr(cursor, "connection", None)
    idle = getattr(getattr(connection, "info", None), "transaction_status", None) == 0
    if idle and connection.autocommit:
        raise ValueError("the key must be recorded in a transaction, and the connection is in autocommit mode")
    return delivery.idempotency_key, delivery.generation
