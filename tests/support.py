import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from threading import Barrier

from django.db import DatabaseError, connection, connections, transaction

from cadence_app import delay
from cadence_app.celeryapp import call_header
from cadence_app.models import DelayedCall
from cadence_app.worker.guard import Guard

NOW = timedelta(0)
SECOND = timedelta(seconds=1)
MINUTE = timedelta(minutes=1)
HOUR = timedelta(hours=1)
DAY = timedelta(days=1)

MONGODB = connection.vendor == "mongodb"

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
