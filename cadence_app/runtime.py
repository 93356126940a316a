"""The one seam between production, Celery's eager mode and a test's timeline.

Code that would behave differently in those asks `current()` to do the work, and never asks which
mode it is in. The implementations are in `dispatch.live`, `worker.eager` and `testing.runtime`.
They lie in higher layers, so `startup` installs the first two and a timeline brings its own.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from cadence_app.celeryapp.ends import End
from cadence_app.celeryapp.message import Rejected, TaskMessage
from cadence_app.celeryapp.registry import celery_app


class Runtime(ABC):
    #: False where calls run as soon as they are sent, so that no queue is ever behind.
    has_backlogs = True

    # The broker.

    @abstractmethod
    def publish(self, messages: Sequence[TaskMessage]) -> Rejected:
        """Publish messages, and return those that were not taken. Raises `BrokerDown`."""

    @abstractmethod
    def publish_with_timeout(self, messages: Sequence[TaskMessage]) -> Rejected:
        """Publish for a caller who must not wait for a slow broker."""

    @abstractmethod
    def broker_seems_up(self) -> bool:
        """Return False while `publish_with_timeout` is not worth trying."""

    @abstractmethod
    def overtakable(self, queue: str) -> int:
        """Return how many of a queue's messages might be delivered after one that is sent now."""

    @abstractmethod
    def horizon(self, now: int) -> int:
        """Return the latest due time of a call that may be sent now."""

    # What follows a commit. `due` is the earliest time, and `ids` is None if they are not known.

    @abstractmethod
    def calls_committed(self, alias: str, due: int, ids: Sequence[str] | None) -> None:
        """Send those of the calls that cannot wait for a sweep."""

    @abstractmethod
    def schedules_committed(self, alias: str, due: int, ids: Sequence[str] | None) -> None:
        """Arm those of the schedules' next occurrences that cannot wait for a sweep."""

    @abstractmethod
    def occurrences_armed(self, alias: str, due: int, ids: Sequence[str]) -> None:
        """Send occurrences that were armed outside a sweep."""

    # Databases.

    @abstractmethod
    def can_use_djangos_connection(self, alias: str) -> bool:
        """Return whether Cadence's own statements may run on the connection that Django has."""

    @abstractmethod
    def survey(
        self, ask: Callable[[str], bool | Exception], aliases: Sequence[str]
    ) -> dict[str, bool | Exception]:
        """Return `ask(alias)` for each database, or a recent answer. One may be an error."""

    @abstractmethod
    def clock_skew(self, alias: str) -> int:
        """Return how far this host's clock is ahead of the database's."""

    @abstractmethod
    def allowing_for_skew(self, alias: str) -> AbstractContextManager[object]:
        """Return a block in which `clock.skew` is that figure."""

    @abstractmethod
    def record_clock_skew(self, alias: str) -> None:
        """Leave that figure where health checks on other hosts can read it."""

    # Workers.

    @abstractmethod
    def attempts_ended(self, alias: str, task: str, results: Mapping[str, Any]) -> None:
        """Observe, before it is recorded, the `AttemptResult` of each call that did not succeed."""

    @abstractmethod
    def report_ends(self, alias: str) -> None:
        """Tell Celery of the ends that its tracer did not see."""

    @abstractmethod
    def report_deleted(self, ends: Sequence[End]) -> None:
        """Tell Celery of ends whose rows were deleted before a sweep could report them."""


_live: Runtime
_eager: Runtime
_override: Runtime | None = None


def install(*, live: Runtime, eager: Runtime) -> None:
    global _live, _eager
    _live, _eager = live, eager


def current() -> Runtime:
    return _override or (_eager if celery_app().conf.task_always_eager else _live)


@contextmanager
def override(runtime: Runtime | None) -> Iterator[None]:
    """Use this runtime in every thread within the block. None leaves the choice to the settings."""
    global _override
    outer, _override = _override, runtime
    try:
        yield
    finally:
        _override = outer
