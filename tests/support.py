import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from threading import Barrier, Event

from django.db import DatabaseError, connection, connections, transaction

from cadence_app import delay
from cadence_app.celeryapp import call_header
from cadence_app.models import DelayedCall
from cadence_app.worker.guard import Guard
from harness.waiting import wait_for

NOW = timedelta(0)
SECOND = timedelta(seconds=1)
MINUTE = timedelta(minutes=1)
HOUR = timedelta(hours=1)
DAY = timedelta(days=1)

MONGODB = connection.vendor == "mongodb"
SQLITE = connection.vendor == "sqlite"

if MONGODB:
    from django_mongodb_backend.transaction import atomic
else:
    atomic = transaction.atomic


class Undo(Exception):
    pass


@contextmanager
def rolled_back(using=None):
    with suppress(Undo), atomic(using):
        yield
        raise Undo


def arm(signature, after=HOUR, **options):
    return delay(signature, after=after, **{"overdue": None, **options})


def row(call):
    return DelayedCall.objects.using(call._state.db).get(pk=call.pk)


def state(call):
    return row(call).state


def states():
    return dict(Counter(DelayedCall.objects.values_list("state", flat=True)))


def raises(error):
    """An action for the sample targets."""

    def action(_):
        raise error

    return action


def start_and_die(timeline, message):
    """What a worker leaves behind when it is killed just after the guard. Returns the starts."""
    if message in timeline.messages:
        timeline.messages.remove(message)
    given = call_header.read(message.headers[call_header.NAME])
    return Guard(given, given.ids(message.headers["id"], message.body[0]), False).admit()


@contextmanager
def other_connection():
    """A thread, and so a database connection, of its own. `submit` work to it."""
    with ThreadPoolExecutor(1) as thread:
        try:
            yield thread
        finally:
            thread.submit(connections.close_all)


@contextmanager
def open_transaction(work, *, commit):
    """Does `work` on another connection, in a transaction that stays open throughout the block."""
    block = atomic() if commit else rolled_back()
    with other_connection() as thread:
        thread.submit(block.__enter__).result()
        try:
            yield thread.submit(work).result()
        finally:
            thread.submit(block.__exit__, None, None, None).result()


def submit_blocked(thread, work):
    """Submit `work` to another connection, and return its future once it waits for a lock."""
    if connection.vendor == "sqlite":
        is_blocked = thread.submit(_watch_for_a_write).result().is_set
    else:
        before = _lock_waits()
        is_blocked = lambda: _lock_waits() > before  # noqa: E731
    future = thread.submit(work)
    wait_for(lambda: future.done() or is_blocked(), "the other connection to wait for a lock")
    assert not future.done(), f"It waited for no lock, and returned {future.result()!r}."
    return future


def _watch_for_a_write():
    """SQLite lists no waits, but a write that begins while another has the lock must wait."""
    writing = Event()
    connection.ensure_connection()
    connection.connection.set_trace_callback(lambda sql: sql.startswith("SELECT") or writing.set())
    return writing


def _lock_waits():
    if MONGODB:  # A write outside a transaction is retried in the server until its conflict ends.
        conflicts = {"ns": {"$regex": f"^{connection.database.name}"}, "writeConflicts": {"$gt": 0}}
        return len(connection.database.client.admin.command("currentOp", **conflicts)["inprog"])
    with connection.cursor() as cursor:
        if connection.vendor == "mysql":
            cursor.execute("SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_current_waits'")
        else:
            cursor.execute("SELECT count(*) FROM pg_locks WHERE NOT granted")
        return int(cursor.fetchone()[-1])


def together(*works):
    """Each in a thread of its own. Any exception is raised here."""
    ready = Barrier(len(works))

    def run(work):
        try:
            ready.wait()
            return work()
        finally:
            connections.close_all()

    with ThreadPoolExecutor(len(works)) as threads:
        return list(threads.map(run, works))


def in_transaction(block, work):
    """MongoDB does not wait: it undoes the transaction and says that it may be tried again."""
    while True:
        try:
            with block():
                return work()
        except DatabaseError as error:
            if not (MONGODB and error.__cause__.has_error_label("TransientTransactionError")):
                raise
            time.sleep(0.002)
