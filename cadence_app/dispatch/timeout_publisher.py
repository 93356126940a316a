"""Publishes for a caller who must not wait on the broker, whatever the broker does."""

import logging
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context

from celery import Celery
from django.db import Error, connections

from cadence_app.brokers import pool
from cadence_app.celeryapp import call_header
from cadence_app.celeryapp.message import BrokerDown, Rejected, TaskMessage
from cadence_app.celeryapp.registry import celery_app
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.core.forks import register_at_fork
from cadence_app.storage import statements
from cadence_app.storage.connection import internal_connection

log = logging.getLogger("cadence_app.dispatch.courier")

PATIENCE_SECONDS = 0.25


class TimeoutPublisher:
    """Socket timeouts do not bound a name lookup, or every transport. A thread does."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="cadence-publisher")
        self._away_until = 0.0

    @property
    def available(self) -> bool:
        """False for a while after a failure, so that only one caller pays for it."""
        return time.monotonic() >= self._away_until

    def publish(self, letters: Sequence[TaskMessage]) -> Rejected:
        """As `broker.publish`, but a slow publish goes on without the caller.

        Were its calls released instead, a broker that is merely slow would get each twice.
        """
        if not self.available:
            raise BrokerDown("an earlier publish was slow, or failed")
        pool.prepare()
        try:
            errand = self._thread.submit(copy_context().run, self._carry, celery_app(), letters)
        except RuntimeError as error:  # The process is ending.
            raise BrokerDown(str(error)) from error
        try:
            return errand.result(PATIENCE_SECONDS)
        except TimeoutError:
            if errand.cancel():
                raise BrokerDown("an earlier publish is slow") from None
            self._away_until = float("inf")
            self._thread.submit(self._follow_up, errand, letters)
            return []
        except BrokerDown:
            self._rest()
            raise

    @staticmethod
    def _carry(app: Celery, letters: Sequence[TaskMessage]) -> Rejected:
        app.set_current()
        return pool.publish(letters)

    def _rest(self) -> None:
        self._away_until = time.monotonic() + conf().discreteness / clock.SECOND

    def _follow_up(self, errand: Future[Rejected], letters: Sequence[TaskMessage]) -> None:
        if error := errand.exception():
            self._rest()
            log.warning("Calls due soon were stored, but will be sent by a sweep: %r", error)
        else:
            self._away_until = 0.0
            letters = [letter for letter, _ in errand.result()]
        try:
            _leave_to_the_sweep([letter for letter in letters if letter.call_ids])
        except Error as error:
            log.warning("Calls that were not sent will wait to be found lost: %r", error)
        finally:
            connections.close_all()


def _leave_to_the_sweep(letters: list[TaskMessage]) -> None:
    if letters:
        alias = call_header.read(letters[0].content.headers[call_header.NAME]).alias
        with internal_connection(alias) as using:
            statements.release(using, ids=[*letter.call_ids for letter in letters])


timeout_publisher = TimeoutPublisher()
register_at_fork(after_in_child=timeout_publisher.reset)
