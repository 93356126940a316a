"""Asks databases whether they hold calls, each on a thread, so that one which hangs stops nothing.

Most of a project's other aliases have nothing to do with Cadence, and no driver's timeouts cover
every way in which one can hang.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from django.db import Error, connections

from cadence_app.core.forks import register_at_fork
from cadence_app.storage.backends import get_backend

log = logging.getLogger("cadence_app.databases")

#: How long a process waits for a database's first answer. It never waits for a later one.
FIRST_ANSWER_SECONDS = 3
ASK_EVERY_SECONDS = 60
RETRY_SECONDS = 5

type Answer = bool | Exception


class Inquiry:
    """The latest that is known about one database."""

    def __init__(self, alias: str) -> None:
        self.alias, self.answered = alias, threading.Event()
        self.answer: Answer = TimeoutError("It does not answer.")
        self._wait_until = time.monotonic() + FIRST_ANSWER_SECONDS
        self._next_question = self._next_warning = 0.0

    def refresh(self, ask: Callable[[str], Answer]) -> None:
        if time.monotonic() >= self._next_question:
            # A thread that hangs is given up for a new one, as new connections may work.
            self._next_question = time.monotonic() + ASK_EVERY_SECONDS
            threading.Thread(
                target=self._ask, args=[ask], name="cadence-survey", daemon=True
            ).start()

    def latest(self) -> Answer:
        self.answered.wait(self._wait_until - time.monotonic())
        if isinstance(answer := self.answer, Exception) and time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + ASK_EVERY_SECONDS
            log.warning("Cannot tell whether the database %r holds calls: %r", self.alias, answer)
        return answer

    def settle(self, answer: Answer) -> None:
        if isinstance(answer, Exception):
            self._next_question = min(self._next_question, time.monotonic() + RETRY_SECONDS)
        self.answer = answer
        self.answered.set()

    def _ask(self, ask: Callable[[str], Answer]) -> None:
        original = connections[self.alias]
        backend = get_backend(original)
        connection = connections[self.alias] = backend.new_internal_connection(original)
        connection.alias = self.alias  # Django's tests forbid a database by its alias.
        try:
            answer = ask(self.alias)
        except Exception as error:
            answer = error
        with suppress(Error):
            backend.disconnect(connection)
        self.settle(answer)


_inquiries: dict[str, Inquiry] = {}
register_at_fork(after_in_child=_inquiries.clear)


def answers(ask: Callable[[str], Answer], aliases: Sequence[str]) -> dict[str, Answer]:
    """Return the latest `ask(alias)` of each database, and ask again where that is old."""
    inquiries = [_inquiries.setdefault(alias, Inquiry(alias)) for alias in aliases]
    for inquiry in inquiries:
        inquiry.refresh(ask)
    return {inquiry.alias: inquiry.latest() for inquiry in inquiries}


def report_failure(alias: str, error: Exception) -> None:
    """Leave a database out until it answers again, so that sweeps do not each wait for it."""
    if inquiry := _inquiries.get(alias):
        inquiry.settle(error)
