"""Publishes for a caller who must not wait on the broker, whatever the broker does."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context

from celery import Celery

from cadence_app import clock, local
from cadence_app.conf import conf
from cadence_app.dispatch import broker
from cadence_app.dispatch.letters import Letter
from cadence_app.targets import celery_app

PATIENCE_SECONDS = 0.25


class Courier:
    """Socket timeouts do not bound a name lookup, or every transport. A thread does."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="cadence-courier")
        self._away_until = 0.0

    @property
    def available(self) -> bool:
        """False for a while after a failure, so that only one caller pays for it."""
        return bool(local.timeline_broker) or time.monotonic() >= self._away_until

    def publish(self, letters: Sequence[Letter]) -> broker.Returned:
        if local.timeline_broker or local.eager():
            return broker.publish(letters)
        broker.prepare()
        errand = self._thread.submit(copy_context().run, self._carry, celery_app(), letters)
        try:
            return errand.result(PATIENCE_SECONDS)
        except TimeoutError:
            self._away_until = float("inf")
            errand.add_done_callback(self._returned)
            raise broker.BrokerDown(f"no answer within {PATIENCE_SECONDS} s") from None
        except broker.BrokerDown:
            self._returned(errand)
            raise

    @staticmethod
    def _carry(app: Celery, letters: Sequence[Letter]) -> broker.Returned:
        app.set_current()
        return broker.publish(letters)

    def _returned(self, errand: Future[broker.Returned]) -> None:
        rest = conf().discreteness / clock.SECOND if errand.exception() else 0
        self._away_until = time.monotonic() + rest


courier = Courier()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=courier.reset)
