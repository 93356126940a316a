"""A Celery broker in one SQLite file, for a project on one machine with no server to run.

Install the `embedded` extra and give it a file of its own, on a local disk:

    CELERY_BROKER_URL = f"sqlite:///{BASE_DIR / 'broker.sqlite3'}"
    CELERY_BROKER_TRANSPORT = "cadence_app.embedded:Transport"
    CELERY_WORKER_TIMER_PRECISION = 0.05  # or a call may start up to a second late

A message stays in the file until it is acknowledged, and goes back to its queue if the worker that
holds it shuts down or is killed.
There are no priorities and no broadcasts, so no `celery inspect` or `celery control`.
"""

import json
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import Empty
from typing import Any
from uuid import uuid4

from django.core.exceptions import ImproperlyConfigured
from kombu.transport import sqlalchemy as sqla
from kombu.transport import virtual
from kombu.utils.functional import retry_over_time
from sqlalchemy import URL, Engine, create_engine, event, text
from sqlalchemy.exc import IntegrityError, OperationalError
from sqlalchemy.orm import Session

from cadence_app.core.forks import register_at_fork

_SCHEME = "sqlite:///"
_BUSY_SECONDS = 20
_WAL_BYTES = 4 * 1024 * 1024
_RESTORE_EVERY_SECONDS = 1

_OLDEST = text(
    "SELECT m.id, m.payload FROM kombu_message m JOIN kombu_queue q ON q.id = m.queue_id"
    " WHERE q.name = :queue ORDER BY m.id LIMIT 1"
)
_DELETE = text("DELETE FROM kombu_message WHERE id = :id")
_HOLD = text(
    "INSERT INTO cadence_held SELECT id, queue_id, payload, :holder FROM kombu_message"
    " WHERE id = :id"
)
# A message keeps its id, and so its place in the queue.
_RESTORE = (
    "INSERT INTO kombu_message (id, queue_id, payload, visible, version) SELECT id, queue_id,"
    " json_set(payload, '$.properties.delivery_info.redelivered', json('true')), 1, 1"
    " FROM cadence_held WHERE {}"
)
_ONE_HELD, _ALL_HELD = "id = :id AND holder = :holder", "holder = :holder"

# Each operation holds this lock. SQLite has one writer at a time, so threads lose little by it.
_lock = threading.RLock()
_engines: dict[str, Engine] = {}
#: By process id and URL, the name under which a process holds messages, and its lock.
_holders: dict[tuple[int, str], tuple[str, sqlite3.Connection]] = {}


def _close_before_fork() -> None:
    # A child that inherits an open SQLite file believes it holds the parent's locks, even on a
    # new connection, and can then write to a log that another process has deleted.
    _lock.acquire()
    for engine in _engines.values():
        engine.dispose()


register_at_fork(
    before=_close_before_fork, after_in_parent=_lock.release, after_in_child=_lock.release
)


def _tune(connection: Any, _record: object) -> None:
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute(f"PRAGMA journal_size_limit = {_WAL_BYTES}")


def _create_schema(engine: Engine) -> None:
    with engine.begin() as connection:
        # Give the space back after a burst. This takes effect only on a new file.
        connection.exec_driver_sql("PRAGMA auto_vacuum = FULL")
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        sqla.metadata.create_all(connection)
        # Without this index, polling an empty queue reads the whole backlog of the others.
        connection.exec_driver_sql(
            "CREATE INDEX IF NOT EXISTS kombu_message_fifo ON kombu_message (queue_id, id)"
        )
        connection.exec_driver_sql("CREATE TABLE IF NOT EXISTS cadence_holder (name TEXT)")
        connection.exec_driver_sql(
            "CREATE TABLE IF NOT EXISTS cadence_held"
            " (id INTEGER PRIMARY KEY, queue_id INTEGER, payload TEXT, holder TEXT)"
        )


def _open(url: str) -> Engine:
    engine = create_engine(
        URL.create("sqlite", database=url.removeprefix(_SCHEME)),
        connect_args={"timeout": _BUSY_SECONDS},
    )
    event.listen(engine, "connect", _tune)
    # When processes switch a new file to WAL together, SQLite refuses some without waiting.
    retry_over_time(
        _create_schema,
        OperationalError,
        args=(engine,),
        max_retries=20,
        interval_start=0.05,
        interval_step=0,
        interval_max=0.05,
        timeout=_BUSY_SECONDS,
    )
    return engine


def _trim_log(engine: Engine) -> None:
    """Truncate a long log. SQLite does so itself only when nobody reads, which may be never."""
    with suppress(FileNotFoundError):
        if os.path.getsize(f"{engine.url.database}-wal") > 2 * _WAL_BYTES:
            with engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")


def _lock_file(url: str, holder: str) -> str:
    return f"{url.removeprefix(_SCHEME)}-{holder}"


def _take_lock(url: str, holder: str) -> sqlite3.Connection:
    """Lock the holder's file, or raise. The system frees that lock as soon as its process dies."""
    lock = sqlite3.connect(_lock_file(url, holder), timeout=0, check_same_thread=False)
    try:
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error:
        lock.close()
        raise
    return lock


def _holder(session: Session, url: str) -> str:
    """Return the name under which this process holds messages."""
    if (key := (os.getpid(), url)) not in _holders:
        lock = _take_lock(url, name := uuid4().hex)
        session.execute(text("INSERT INTO cadence_holder VALUES (:name)"), {"name": name})
        session.commit()
        _holders[key] = name, lock
    return _holders[key][0]


def _release(session: Session, where: str, *, restore: bool, **values: Any) -> None:
    if restore:
        session.execute(text(_RESTORE.format(where)), values)
    session.execute(text(f"DELETE FROM cadence_held WHERE {where}"), values)


def _restore_from_the_dead(session: Session, url: str) -> None:
    for holder in session.scalars(text("SELECT name FROM cadence_holder")).all():
        try:
            _take_lock(url, holder).close()
        except sqlite3.OperationalError:
            continue
        _release(session, _ALL_HELD, restore=True, holder=holder)
        session.execute(text("DELETE FROM cadence_holder WHERE name = :name"), {"name": holder})
        session.commit()
        with suppress(OSError):
            os.remove(_lock_file(url, holder))


class QoS(virtual.QoS):
    """Deletes a message from the file once its consumer has settled it."""

    def ack(self, delivery_tag: str) -> None:
        self.channel.release(delivery_tag, restore=False)
        super().ack(delivery_tag)

    def reject(self, delivery_tag: str, requeue: bool = False) -> None:
        self.channel.release(delivery_tag, restore=requeue)
        super().ack(delivery_tag)


class Channel(sqla.Channel):
    """kombu's SQL channel, with a session per operation and no consumed rows left behind."""

    QoS = QoS

    def __init__(self, connection: Any, **kwargs: Any) -> None:
        super().__init__(connection, **kwargs)
        self._url: str = connection.client.hostname
        self._no_ack_queues: set[str] = set()
        self._next_restore = 0.0

    def _configure_entity_tablenames(self, opts: dict[str, Any]) -> None:
        super()._configure_entity_tablenames({})

    @contextmanager
    def _operation(self) -> Iterator[Session]:
        url = self._url
        with _lock:
            if url not in _engines:
                _engines[url] = _open(url)
            with Session(_engines[url]) as self._session:
                yield self._session
            _trim_log(_engines[url])

    def _get_or_create(self, queue: str) -> Any:
        try:
            return super()._get_or_create(queue)
        except IntegrityError:  # Another process declared it first.
            self._session.rollback()
            return super()._get_or_create(queue)

    def _new_queue(self, queue: str, **kwargs: Any) -> None:
        with self._operation():
            super()._new_queue(queue, **kwargs)

    def _put(self, queue: str, payload: dict[str, Any], **kwargs: Any) -> None:
        with self._operation():
            super()._put(queue, payload, **kwargs)

    def _get(self, queue: str) -> Any:
        with self._operation() as session:
            if time.monotonic() >= self._next_restore:
                self._next_restore = time.monotonic() + _RESTORE_EVERY_SECONDS
                _restore_from_the_dead(session, self._url)
            # Reading first keeps an idle worker off the write lock. Ids are never reused, so
            # whoever deletes the row has the message.
            while row := session.connection().execute(_OLDEST, {"queue": queue}).first():
                if queue not in self._no_ack_queues:
                    held = {"id": row.id, "holder": _holder(session, self._url)}
                    session.connection().execute(_HOLD, held)
                if session.connection().execute(_DELETE, {"id": row.id}).rowcount:
                    session.commit()
                    payload = json.loads(row.payload)
                    # The copies of a message in several queues would share the publisher's tag.
                    payload["properties"]["delivery_tag"] = f"{row.id}:{uuid4().hex}"
                    return payload
        raise Empty

    def release(self, delivery_tag: str, *, restore: bool) -> None:
        """Delete a message that this process holds, or put it back in its queue."""
        with self._operation() as session:
            row_id, holder = int(delivery_tag.partition(":")[0]), _holder(session, self._url)
            _release(session, _ONE_HELD, restore=restore, id=row_id, holder=holder)
            session.commit()

    def _restore(self, message: Any) -> None:
        self.release(message.delivery_tag, restore=True)

    def basic_get(self, queue: str, no_ack: bool = False, **kwargs: Any) -> Any:
        if (message := super().basic_get(queue, no_ack, **kwargs)) and no_ack:
            self.release(message.delivery_tag, restore=False)
        return message

    def basic_consume(self, queue: str, no_ack: bool, *args: Any, **kwargs: Any) -> None:
        (self._no_ack_queues.add if no_ack else self._no_ack_queues.discard)(queue)
        super().basic_consume(queue, no_ack, *args, **kwargs)

    def _purge(self, queue: str) -> int:
        with self._operation():
            return int(super()._purge(queue))

    def _size(self, queue: str) -> int:
        with self._operation():
            return int(super()._size(queue))

    def basic_ack(self, delivery_tag: str, multiple: bool = False) -> None:
        super().basic_ack(delivery_tag, multiple)
        if transport := self.connection:
            transport.acknowledged.set()


class Transport(sqla.Transport):
    """The value of Celery's `broker_transport`. Its one transport option is `polling_interval`."""

    Channel = Channel
    polling_interval = 0.05

    def __init__(self, client: Any, **kwargs: Any) -> None:
        url = client.hostname or ""
        if not url.startswith(_SCHEME) or url.removeprefix(_SCHEME) in ("", ":memory:"):
            raise ImproperlyConfigured(
                "The embedded broker needs a file: set the broker URL to "
                "'sqlite:////path/to/broker.sqlite3', or unset the broker transport."
            )
        super().__init__(client, **kwargs)
        self.acknowledged = threading.Event()

    def drain_events(self, connection: Any, timeout: float | None = None) -> None:
        """Deliver one message, looking again as soon as an acknowledgement makes room for it.

        kombu would sleep out the interval, which holds a burst to one prefetch per poll.
        """
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            self.acknowledged.clear()
            try:
                self.cycle.get(self._deliver)
            except Empty:
                left = deadline - time.monotonic()
                if left <= 0:
                    raise TimeoutError from None
                self.acknowledged.wait(min(left, self.polling_interval))
            else:
                return
