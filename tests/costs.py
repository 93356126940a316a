"""Asks each database what it was made to do."""

from contextlib import contextmanager

from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.support import MONGODB

TABLE = "cadence_app_delayedcall"


@contextmanager
def _profile():
    database, entries = connection.database, []
    database.command("profile", 0)
    database["system.profile"].drop()
    database.create_collection("system.profile", capped=True, size=20_000_000)
    database.command("profile", 2)
    try:
        yield entries
    finally:
        database.command("profile", 0)
        entries += database["system.profile"].find({"ns": {"$regex": "cadence_app_"}})
        database["system.profile"].drop()


def statements(work):
    """The text of each statement about Cadence's tables."""
    if MONGODB:
        with _profile() as entries:
            work()
        return [str(entry["command"]) for entry in entries]
    with CaptureQueriesContext(connection) as captured:
        work()
    return [query["sql"] for query in captured if "cadence_app_" in query["sql"]]


def _ask(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchall() if cursor.description else []


def analyse(table=TABLE):
    if not MONGODB:
        _ask(f"ANALYZE {'TABLE' if connection.vendor == 'mysql' else ''} {table}")


def scans(work, table=TABLE):
    """Evidence that `work` read many more calls than it was about, in a table of thousands."""
    if MONGODB:
        with _profile() as entries:
            work()
        assert entries
        return [e for e in entries if e.get("keysExamined", 0) + e.get("docsExamined", 0) > 500]
    if connection.vendor == "mysql":
        before = _rows_read()
        work()
        return [read] if (read := _rows_read() - before) > 500 else []
    sent = [sql for sql in statements(work) if table in sql]
    assert sent
    return [(sql, line) for sql in sent for line in _scans_in_plan(sql, table)]


def _scans_in_plan(sql, table):
    plan = [row[-1] for row in _ask(f"{connection.ops.explain_query_prefix()} {sql}")]
    # SQLite also calls it a scan to read an index's first entries, with no filter and no sort.
    reads_more = " WHERE " in sql or " GROUP BY " in sql or any("B-TREE" in line for line in plan)
    if " LIMIT " in sql and not reads_more:
        plan = [line for line in plan if not line.startswith(f"SCAN {table} USING ")]
    marks = (f"Seq Scan on {table}", f"SCAN {table}", "SCAN U0")
    return [line for line in plan if any(mark in line for mark in marks)]


def _rows_read():
    return sum(int(count) for _, count in _ask("SHOW SESSION STATUS LIKE 'Handler_read%'"))


def long_reads(work, most):
    """Each statement for which PostgreSQL read more than that many calls or entries of an index."""
    read = f"""SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
        WHERE oid = '{TABLE}'::regclass
        OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = '{TABLE}'::regclass)"""
    found = []

    def count(execute, sql, *more):
        with connection.connection.transaction():  # Between transactions the counts are reset.
            [(before,)] = connection.connection.execute(read)
            result = execute(sql, *more)
            [(after,)] = connection.connection.execute(read)
        found.append((after - before, sql))
        return result

    with connection.execute_wrapper(count):
        work()
    assert any(rows for rows, _ in found)
    return [(rows, sql) for rows, sql in found if rows > most]
