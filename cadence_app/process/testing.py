"""Test code that calls `spawn` or `sleep`, with no thread and no waiting."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from datetime import timedelta

from cadence_app.process import lifecycle
from cadence_app.process.api import to_seconds
from cadence_app.process.errors import Shutdown
from cadence_app.process.service import Service
from cadence_app.process.work import Work

__all__ = ["serving"]


class _FakeService(Service):
    """A service for tests. It is never started, so no step or loop runs."""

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
    """Allow `spawn` within the block, and run what was spawned when the block ends.

    The work runs on the test's own thread and connection, and its exceptions reach the test.
    `sleep` returns at once, until its durations add up to `shutdown_after`. From then on it raises.
    """
    fake = _FakeService(to_seconds("serving()", shutdown_after))
    outer, lifecycle.current = lifecycle.current, fake
    try:
        with suppress(Shutdown):
            yield
        while fake.waiting:
            with suppress(Shutdown):
                Context().run(fake.waiting.popleft().call)
    finally:
        lifecycle.current = outer
