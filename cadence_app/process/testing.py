"""Test code that calls `spawn` or `sleep`, with no thread and no waiting."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from datetime import timedelta

from cadence_app.process import life
from cadence_app.process.api import to_seconds
from cadence_app.process.errors import Shutdown
from cadence_app.process.service import Service
from cadence_app.process.work import Work

__all__ = ["serving"]


class _Pretence(Service):
    """It is never started, so no step or loop runs."""

    def __init__(self, seconds: float) -> None:
        super().__init__("web")
        self.seconds_left = seconds
        self.waiting: deque[Work] = deque()

    def spawn(self, work: Work) -> None:
        self.waiting.append(work)

    def sleep(self, seconds: float) -> None:
        self.seconds_left -= seconds
        if self.seconds_left <= 0:
            raise Shutdown


@contextmanager
def serving(shutdown_after: float | timedelta = timedelta(hours=1)) -> Iterator[None]:
    """Within the block `spawn` is allowed, and leaving it runs what was spawned.

    That is on the test's own thread and connection, and exceptions reach the test. `sleep` returns
    at once, until its durations add up to `shutdown_after`. From then on it raises.
    """
    pretence = _Pretence(to_seconds("serving()", shutdown_after))
    outer, life.current = life.current, pretence
    try:
        with suppress(Shutdown):
            yield
        while pretence.waiting:
            with suppress(Shutdown):
                Context().run(pretence.waiting.popleft().call)
    finally:
        life.current = outer
