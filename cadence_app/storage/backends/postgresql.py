"""What Cadence asks of a database, on PostgreSQL."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from uuid import UUID

from django.db import Error, transaction
from django.db.models.expressions import RawSQL

from cadence_app.models import DelayedCall
from cadence_app.storage.backends import Connection, prepared, sql
from cadence_app.storage.backends.base import answer_timeout
from cadence_app.storage.backends.returning import ReturningBackend, is_single_call
from cadence_app.storage.backends.rows import PostgreSQLRows
from cadence_app.storage.backends.watchdog import Watchdog
from cadence_app.storage.compiled import Row, Update, Values
from cadence_app.storage.inserts import FIELDS, is_constant

LOCK_NOT_AVAILABLE = "55P03"


class PostgreSQL(ReturningBackend):
    in_ids_sql = "{} = ANY(%s::uuid[])"
    id_text = "{}::text"
    count_changed = "WITH changed AS ({} RETURNING state) SELECT count(*) FROM changed WHERE {}"
    clock = "EXTRACT(EPOCH FROM clock_timestamp())"
    # A subscriber of logical replication accepts writes.
    is_replica = (
        "current_setting('transaction_read_only')::boolean OR EXISTS(SELECT FROM "
        f"pg_subscription_rel WHERE srrelid = to_regclass('{DelayedCall._meta.db_table}'))"
    )
    limits = 2
    rows = PostgreSQLRows()

    def ids(self, ids: Sequence[str]) -> str:
        return "{" + ",".join(ids) + "}"

    def first_rows(self, select: str, order: str, rest: str = "") -> str:
        # A limit the planner cannot see makes it walk the index in order. Given a number, and
        # statistics from before a burst, it would sort every due row again for each batch.
        # It then guesses a tenth of the rows, and would take 60 ms to compile so costly a
        # statement. The outer limit corrects the guess.
        inner = f"{select} ORDER BY {order} LIMIT (SELECT %s::integer){rest}"
        return f"SELECT * FROM ({inner}) AS page LIMIT %s"

    def free_rows(self, table: str, where: str, by: str | None) -> str:
        select, lock = f"SELECT ctid FROM {table} WHERE {where}", " FOR UPDATE SKIP LOCKED"
        return f"ctid = ANY(ARRAY({self.first_rows(select, by, lock) if by else select + lock}))"

    def select_rows(
        self, connection: Connection, columns: Mapping[str, Sequence[Any]]
    ) -> tuple[str, list[Any]]:
        outputs, params = [], []
        for name, values in columns.items():
            constant = is_constant(values)
            source = "%s" if constant else "json_array_elements_text(%s::json)"
            outputs.append(f"{source}::{FIELDS[name].cast_db_type(connection)}")
            params.append(values[0] if constant else sql.as_json(values))
        return f"SELECT {', '.join(outputs)}", params

    def update_after(
        self,
        connection: Connection,
        statement: Update,
        values: Values,
        first: Update,
        given: Values,
    ) -> tuple[list[Row], int | None]:
        one_first, one = is_single_call(given), is_single_call(values)
        head, tail = first.compiled(connection, one_first), statement.compiled(connection, one)
        text = f"WITH head AS ({head.text}) {tail.text}, (SELECT count(*) FROM head)"
        params = self.bind(head, given) + self.bind(tail, values)
        rows = self.execute(connection, text, params, hot=one_first and one)
        return [row[:-1] for row in rows], rows[0][-1] if rows else None

    def unforeseen(self, row_id: UUID) -> Any:
        # By statistics from before a burst, the oldest ids would be the whole table.
        return RawSQL("SELECT %s::uuid", [row_id])

    def for_reuse(self, connection: Connection, text: str) -> str:
        return prepared.text_for(connection, text)

    @contextmanager
    def nowait(self, connection: Connection) -> Iterator[None]:
        outermost = not connection.in_atomic_block
        with transaction.atomic(connection.alias):
            if outermost:
                # The timeout is under deadlock_timeout (1 s), so that in a deadlock this
                # transaction gives way and the caller's survives.
                self.execute(connection, "SET LOCAL lock_timeout = '100ms'", fetch=False)
            yield

    def is_lock_conflict(self, error: Error) -> bool:
        cause = error.__cause__  # psycopg 3 calls the code `sqlstate`, and psycopg 2 `pgcode`.
        code = getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None)
        return code == LOCK_NOT_AVAILABLE or super().is_lock_conflict(error)

    def watch(self, connection: Any) -> AbstractContextManager[None]:
        if not hasattr(connection, "cadence_watchdog"):
            connection.cadence_watchdog = Watchdog(connection, answer_timeout())
        watchdog: Watchdog = connection.cadence_watchdog
        return watchdog

    def internal_options(self, options: dict[str, Any]) -> dict[str, Any]:
        # Celery closes Django's pool after each task. Conditional updates rely on READ COMMITTED.
        kept = {k: v for k, v in options.items() if k not in ("pool", "isolation_level")}
        return {"connect_timeout": 5, "tcp_user_timeout": 15_000} | kept
