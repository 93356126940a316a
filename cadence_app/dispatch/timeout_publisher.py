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

TIMEOUT_SECONDS = 0.25


class TimeoutPublisher:
    """Publishes on a thread, as socket timeouts bound neither a name lookup nor every transport."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="cadence-publisher")
        self._unavailable_until = 0.0

    @property
    def available(self) -> bool:
        """This is False for a while after a failure, so that only one caller pays for it."""
        return time.monotonic() >= self._unavailable_until

    def publish(self, messages: Sequence[TaskMessage]) -> Rejected:
        """Do `pool.publish`, but let a slow publish go on without the caller.

        If its calls were released instead, a broker that is merely slow would get each twice.
        """
        if not self.available:
            raise BrokerDown("an earlier publish was slow, or failed")
        pool.prepare()
        try:
            future = self._thread.submit(
                copy_context().run, self._publish_as, celery_app(), messages
            )
        except RuntimeError as error:  # The process is ending.
            raise BrokerDown(str(error)) from error
        try:
            return future.result(TIMEOUT_SECONDS)
        except TimeoutError:
            if future.cancel():
                raise BrokerDown("an earlier publish is slow") from None
            self._unavailable_until = float("inf")
            self._thread.submit(self._finish_slow, future, messages)
            return []
        except BrokerDown:
            self._back_off()
            raise

    @staticmethod
    def _publish_as(app: Celery, messages: Sequence[TaskMessage]) -> Rejected:
        app.set_current()
        return pool.publish(messages)

    def _back_off(self) -> None:
        self._unavailable_until = time.monotonic() + conf().discreteness / clock.SECOND

    def _finish_slow(self, future: Future[Rejected], messages: Sequence[TaskMessage]) -> None:
        """Release the calls that a slow publish, which its caller has left, did not send."""
        if error := future.exception():
            self._back_off()
            log.warning("Calls due soon were stored, but will be sent by a sweep: %r", error)
        else:
            self._unavailable_until = 0.0
            messages = [message for message, _ in future.result()]
        try:
            _leave_to_the_sweep([message for message in messages if message.call_ids])
        except Error as error:
            log.warning("Calls that were not sent will wait to be found lost: %r", error)
        finally:
            connections.close_all()


def _leave_to_the_sweep(messages: list[TaskMessage]) -> None:
    if messages:
        alias = call_header.read(messages[0].content.headers[call_header.NAME]).alias
        with internal_connection(alias) as using:
            statements.release(using, ids=[*message.call_ids for message in messages])


timeout_publisher = TimeoutPublisher()
register_at_fork(after_in_child=timeout_publisher.reset)
