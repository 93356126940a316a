"""A Celery broker in one SQLite file, for a project on one machine with no server to run.

Install the `embedded` extra and give it a file of its own, on a local disk:

    CELERY_BROKER_URL = f"sqlite:///{BASE_DIR / 'broker.sqlite3'}"
    CELERY_BROKER_TRANSPORT = "cadence_app.embedded:Transport"
    CELERY_WORKER_TIMER_PRECISION = 0.05  # or a call may start up to a second late

A message leaves the file when a worker takes it, and goes back if that worker shuts down first.
A killed worker loses those it holds: Cadence resends its calls, but nothing resends a plain task.
There are no priorities and no broadcasts, so no `celery inspect` or `celery control`.
"""

import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import Empty
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from kombu.transport import sqlalchemy as sqla
from kombu.utils.functional import retry_over_time
from sqlalchemy import URL, Engine, create_engine, event, text
from sqlalchemy.exc import IntegrityError, OperationalError
from sqlalchemy.orm import Session

from cadence_app.core.forks import register_at_fork

_SCHEME = "sqlite:///"
_BUSY_SECONDS = 20
_WAL_BYTES = 4 * 1024 * 1024

_OLDEST = text(
    "SELECT m.id, m.payload FROM kombu_message m JOIN kombu_queue q ON q.id = m.queue_id"
    " WHERE q.name = :queue ORDER BY m.id LIMIT 1"
)
_DELETE = text("DELETE FROM kombu_message WHERE id = :id")

# Each operation holds this lock. SQLite has one writer at a time, so threads lose little by it.
_lock = threading.RLock()
_engines: dict[str, Engine] = {}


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


class Channel(sqla.Channel):
    """kombu's SQL channel, with a session per operation and no consumed rows left behind."""

    def _configure_entity_tablenames(self, opts: dict[str, Any]) -> None:
        super()._configure_entity_tablenames({})

    @contextmanager
    def _operation(self) -> Iterator[Session]:
        url = self.connection.client.hostname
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
            connection = session.connection()
            # Reading first keeps an idle worker off the write lock. Ids are never reused, so
            # whoever deletes the row has the message.
            while row := connection.execute(_OLDEST, {"queue": queue}).first():
                if connection.execute(_DELETE, {"id": row.id}).rowcount:
                    session.commit()
                    return json.loads(row.payload)
        raise Empty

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
