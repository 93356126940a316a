"""The runtime of a timeline, whose clock is stopped and whose broker is a list."""

from collections.abc import Callable, Mapping, Sequence

from cadence_app import runtime
from cadence_app.brokers.memory import MemoryBroker
from cadence_app.celeryapp.message import Rejected, TaskMessage
from cadence_app.storage.attempts import AttemptResult
from cadence_app.testing.raised import ExceptionLog
from cadence_app.worker.eager import InProcessRuntime


class TimelineRuntime(InProcessRuntime):
    def __init__(self, broker: MemoryBroker, exceptions: ExceptionLog) -> None:
        super().__init__()
        self.broker, self._exceptions, self._outer = broker, exceptions, runtime.current()

    def publish(self, messages: Sequence[TaskMessage]) -> Rejected:
        return self.broker.send(messages)

    def can_use_djangos_connection(self, alias: str) -> bool:
        """No other connection would see what the test's transaction has written."""
        return True

    def survey(
        self, ask: Callable[[str], bool | Exception], aliases: Sequence[str]
    ) -> dict[str, bool | Exception]:
        """It is never remembered, because each test may allow other databases."""
        return {alias: ask(alias) for alias in aliases}

    def clock_skew(self, alias: str) -> int:
        """The test has moved this process's clock on purpose."""
        return 0

    def record_clock_skew(self, alias: str) -> None:
        """There is none to record."""

    def attempts_ended(self, alias: str, task: str, results: Mapping[str, AttemptResult]) -> None:
        self._outer.attempts_ended(alias, task, results)  # It may be another timeline.
        self._exceptions.add(alias, task, {pk: result.error for pk, result in results.items()})
