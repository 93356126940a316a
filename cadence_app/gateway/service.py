"""The gateway's loop: receive, store, acknowledge, and outlast any outage."""

import logging
import random
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import closing
from functools import partial
from math import inf
from typing import Any

from django.db import DataError

from cadence_app.brokers import pool
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.gateway import arming
from cadence_app.gateway.changes import CallChange, ChangeBuilder
from cadence_app.gateway.config import Config
from cadence_app.gateway.consumer import Consumer, ReceivedMessage
from cadence_app.gateway.database_thread import DatabaseThread
from cadence_app.gateway.errors import Malformed
from cadence_app.gateway.targets import TargetPolicy
from cadence_app.worker import heap

log = logging.getLogger("cadence_app.gateway")

UNSTORABLE = (DataError, UnicodeError)
TICK_SECONDS = 0.2
LONGEST_PAUSE_SECONDS = 10


class DatabaseAway(Exception):
    """The gateway can wait no longer for the database, and gives back the messages in hand."""


def backoff() -> Iterator[float]:
    """Yield growing pauses. They are random, so that gateways do not all return together."""
    pause = 0.1
    while True:
        yield pause * random.uniform(0.5, 1)
        pause = min(2 * pause, LONGEST_PAUSE_SECONDS)


class Gateway:
    """Runs until `stop` is called.

    `announce` gets a line to print on each connection. `heartbeat` is called whenever the gateway
    is ready for more messages.
    """

    def __init__(
        self,
        config: Config,
        new_consumer: Callable[[Config], Consumer],
        announce: Callable[[str], object],
        heartbeat: Callable[[], object],
    ) -> None:
        self.config, self.new_consumer = config, new_consumer
        self.announce, self.heartbeat = announce, heartbeat
        self.targets, self.database = TargetPolicy(config), DatabaseThread()
        self._backoff = backoff()
        self._stop_by = inf

    @property
    def stopping(self) -> bool:
        return self._stop_by < inf

    def stop(self) -> None:
        """Make `run` finish the messages in hand and return. A signal handler may call this."""
        grace = conf().shutdown_grace / clock.SECOND / 2
        self._stop_by = min(self._stop_by, time.monotonic() + grace)

    def run(self) -> None:
        pool.prepare()  # Otherwise the first call that is due soon would wait for imports.
        heap.freeze()
        while not self.stopping:
            try:
                with closing(self.new_consumer(self.config)) as consumer:
                    self._serve(consumer)
            except DatabaseAway:
                log.warning("The database is away, so any messages in hand go back to the broker.")
            except Exception as error:
                log.warning("The broker cannot be used, and will be tried again: %r", error)
                self._sleep(next(self._backoff), lambda: None)
        # Let the thread finish sending the calls that are due soon, or they would wait for a sweep.
        wait([self.database.submit(lambda: None)], self._stop_by - time.monotonic())

    def _serve(self, consumer: Consumer) -> None:
        consumer.open()
        # A quorum queue drops a message after 20 deliveries, as SQS may, so none is spent in vain.
        self._retry(arming.probe, partial(consumer.keep_alive, []))
        consumer.start_consuming()
        builder = ChangeBuilder(self.config, consumer, self.targets)
        self.announce(f"Listening to {consumer.queue} on {consumer.broker}.")
        while not self.stopping:
            self._process(consumer, builder, consumer.receive())
            self._backoff = backoff()
            self.heartbeat()
        self._process(consumer, builder, consumer.stop_consuming())

    def _process(
        self, consumer: Consumer, builder: ChangeBuilder, messages: list[ReceivedMessage]
    ) -> None:
        changes, malformed = {}, {}
        for message in messages:
            try:
                changes[message] = builder.build(message)
            except Malformed as error:
                malformed[message] = str(error)
            except Exception as error:
                # If this were raised, the message would come back first after every reconnection.
                log.exception("A message cannot be read.")
                malformed[message] = f"It cannot be read: {error!r:.200}"
        if changes:
            malformed |= self._store_and_acknowledge(
                consumer, changes, partial(consumer.keep_alive, messages)
            )
        for message, reason in malformed.items():
            log.warning("A message goes to the queue %r: %s", self.config.dead_letters, reason)
            consumer.dead_letter(message, reason)

    def _store_and_acknowledge(
        self,
        consumer: Consumer,
        changes: dict[ReceivedMessage, CallChange],
        keep_alive: Callable[[], None],
    ) -> dict[ReceivedMessage, str]:
        """Return the messages that the database will never take, each with the reason."""
        try:
            store = partial(arming.arm, list(changes.values()))
            send_near = self._retry(store, keep_alive, consumer.hold_seconds(list(changes)))
        except UNSTORABLE as error:
            if len(changes) == 1:
                return dict.fromkeys(changes, f"The database cannot store it: {error!r:.200}")
            alone = [
                self._store_and_acknowledge(consumer, {each: changes[each]}, keep_alive)
                for each in changes
            ]
            return {each: reason for refused in alone for each, reason in refused.items()}
        try:
            # This comes before sending, because the broker delivers no more until it is done.
            consumer.acknowledge(list(changes))
        finally:
            self.database.submit(send_near).add_done_callback(_log_failure)
        return {}

    def _retry[T](
        self, work: Callable[[], T], keep_alive: Callable[[], None], seconds: float = inf
    ) -> T:
        """Do the work on the database, and try again for that many seconds if it fails."""
        retries, until = backoff(), time.monotonic() + seconds
        while True:
            job = self.database.submit(work)
            try:
                while not wait([job], TICK_SECONDS).done:
                    if time.monotonic() > self._stop_by:
                        raise DatabaseAway
                    keep_alive()
            finally:
                job.cancel()
            if (error := job.exception()) is None:
                return job.result()
            if isinstance(error, UNSTORABLE):
                raise error
            log.warning("Messages cannot be stored, and will be tried again: %r", error)
            self._sleep(next(retries), keep_alive)
            if self.stopping or time.monotonic() > until:
                raise DatabaseAway

    def _sleep(self, seconds: float, meanwhile: Callable[[], None]) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0 and not self.stopping:
            meanwhile()
            time.sleep(min(left, TICK_SECONDS))


def _log_failure(job: Future[Any]) -> None:
    if error := job.exception():
        log.warning("Messages due soon were stored, but will be sent by a sweep: %r", error)
