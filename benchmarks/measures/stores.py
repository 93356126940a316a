"""What the trials need of a database that the ORM does not offer."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from uuid import UUID

from django.db import connection
from uuid_utils.compat import uuid7

from cadence_app.models import DelayedCall

TABLE = DelayedCall._meta.db_table
COLUMNS = [str(field.column) for field in DelayedCall._meta.concrete_fields]
# Copies differ in an id that ascends as real ones do, and in some times, by so many microseconds.
Spread = Mapping[str, int]
SPREAD: Spread = dict.fromkeys(("due_at", "wake_at"), 10_000)


class Store(ABC):
    @abstractmethod
    def copy(self, original: UUID, copies: int, spread: Spread = SPREAD) -> None: ...

    @abstractmethod
    def settle(self) -> None:
        """Do the server's housekeeping now, or it would do it during the measure."""

    @abstractmethod
    def size(self) -> int:
        """Bytes on disk of the calls and their indexes, as of the last `settle`."""


class Postgres(Store):
    def copy(self, original: UUID, copies: int, spread: Spread = SPREAD) -> None:
        # Inside the server, and on two connections, because there may be ten million.
        half = copies // 2
        with ThreadPoolExecutor() as pool:
            list(pool.map(self._copy, [original] * 2, [spread] * 2, [1, half + 1], [half, copies]))

    def _copy(self, original: UUID, spread: Spread, first: int, last: int) -> None:
        varied = {column: f"{column} + n * {apart}" for column, apart in spread.items()}
        varied["_id"] = "(left(replace(_id::text, '-', ''), 20) || lpad(to_hex(n), 12, '0'))::uuid"
        names = [connection.ops.quote_name(column) for column in COLUMNS]
        values = map(varied.get, COLUMNS, names, strict=False)
        with connection.temporary_connection() as cursor:
            cursor.execute(
                f"INSERT INTO {TABLE} ({', '.join(names)}) SELECT {', '.join(values)} "
                f"FROM {TABLE}, generate_series(%s::bigint, %s::bigint) AS n WHERE _id = %s",
                [first, last, original],
            )

    def settle(self) -> None:
        with connection.cursor() as cursor:
            cursor.execute(f"VACUUM ANALYZE {TABLE}")
            cursor.execute("CHECKPOINT")

    def size(self) -> int:
        return int(_row("SELECT pg_total_relation_size(%s)", TABLE)[0])


class InnoDB(Store):
    def copy(self, original: UUID, copies: int, spread: Spread = SPREAD) -> None:
        names = ", ".join(map(connection.ops.quote_name, COLUMNS))
        values = _row(f"SELECT {names} FROM {TABLE} WHERE _id = %s", _stored_id(original))
        rows = _copies(dict(zip(COLUMNS, values, strict=True)), copies, spread)
        with connection.cursor() as cursor:
            cursor.executemany(
                f"INSERT INTO {TABLE} ({names}) VALUES ({', '.join(['%s'] * len(COLUMNS))})",
                [tuple(row.values()) for row in rows],
            )

    def settle(self) -> None:
        _row(f"ANALYZE TABLE {TABLE}")

    def size(self) -> int:
        # Pages reserved. MariaDB's count of those in use, `n_leaf_pages`, can be far too low.
        pages = "SELECT data_length + index_length FROM information_schema.tables"
        return int(_row(f"{pages} WHERE table_schema = DATABASE() AND table_name = %s", TABLE)[0])


class MongoDB(Store):
    @property
    def _calls(self) -> Any:
        return connection.get_collection(TABLE)  # type: ignore[attr-defined]

    def copy(self, original: UUID, copies: int, spread: Spread = SPREAD) -> None:
        self._calls.insert_many(_copies(self._calls.find_one(_stored_id(original)), copies, spread))

    def settle(self) -> None:
        self._calls.database.client.admin.command("fsync")

    def size(self) -> int:
        # Every checkpoint writes beside the last, whose blocks are then free for the next.
        stats = self._calls.database.command("dbStats", freeStorage=1)
        return int(stats["totalSize"] - stats["totalFreeStorageSize"])


def store() -> Store:
    stores: dict[str, Store] = {"postgresql": Postgres(), "mysql": InnoDB(), "mongodb": MongoDB()}
    return stores[connection.vendor]


def _row(sql: str, *params: Any) -> Any:
    with connection.cursor() as cursor:
        cursor.execute(sql, params)
        return cursor.fetchone()


def _stored_id(call_id: UUID) -> Any:
    return DelayedCall._meta.pk.get_db_prep_value(call_id, connection)


def _copies(original: dict[str, Any], copies: int, spread: Spread) -> Iterator[dict[str, Any]]:
    times = [column for column in spread if original.get(column) is not None]
    for n in range(1, copies + 1):
        later = {column: original[column] + n * spread[column] for column in times}
        yield original | later | {"_id": _stored_id(uuid7())}
