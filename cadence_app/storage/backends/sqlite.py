"""What Cadence asks of a database, on SQLite."""

from collections.abc import Mapping, Sequence
from typing import Any

from cadence_app.storage.backends import Connection, sql
from cadence_app.storage.backends.returning import ReturningBackend
from cadence_app.storage.backends.rows import SQLiteRows
from cadence_app.storage.inserts import is_constant


class SQLite(ReturningBackend):
    in_ids_sql = "{} IN (SELECT value FROM json_each(%s))"
    id_text = " || '-' || ".join(
        f"substr({{0}}, {part})" for part in ("1, 8", "9, 4", "13, 4", "17, 4", "21")
    )
    count_changed = "{} RETURNING {}"
    clock = "(julianday('now') - 2440587.5) * 86400"
    is_replica = "0"
    rows = SQLiteRows()

    def ids(self, ids: Sequence[str]) -> str:
        return sql.as_json(ids).replace("-", "")

    def free_rows(self, table: str, where: str, by: str | None) -> str:
        if not by:
            return where
        return f"rowid IN ({self.first_rows(f'SELECT rowid FROM {table} WHERE {where}', by)})"

    def select_rows(
        self, connection: Connection, columns: Mapping[str, Sequence[Any]]
    ) -> tuple[str, list[Any]]:
        outputs, constants = [], []
        varying: list[Sequence[Any]] = []
        for values in columns.values():
            if is_constant(values):
                outputs.append("%s")
                constants.append(values[0])
            else:
                outputs.append(f"json_extract(value, '$[{len(varying)}]')")
                varying.append(values)
        rows = sql.as_json(list(zip(*varying, strict=True)) or [[]])
        # Without a WHERE, SQLite would read a following ON CONFLICT as part of a join.
        return f"SELECT {', '.join(outputs)} FROM json_each(%s) WHERE true", [*constants, rows]

    def internal_options(self, options: dict[str, Any]) -> dict[str, Any]:
        return options | {"timeout": 1, "transaction_mode": "IMMEDIATE"}
