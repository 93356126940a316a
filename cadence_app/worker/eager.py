"""The runtimes that need no broker, because calls run in the process that sends them."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from cadence_app.brokers.memory import MemoryBroker
from cadence_app.celeryapp.ends import End
from cadence_app.celeryapp.message import Rejected, TaskMessage
from cadence_app.dispatch import celery_ends
from cadence_app.dispatch.live import LiveRuntime
lazy from cadence_app.worker import end_hooks, inline


class InProcessRuntime(LiveRuntime):
    """What eager mode and a timeline have in common. A subclass says how to `publish`."""

    has_backlogs = False

    def publish_with_timeout(self, messages: Sequence[TaskMessage]) -> Rejected:
        return self.publish(messages)

    def broker_seems_up(self) -> bool:
        return True

    def overtakable(self, queue: str) -> int:
        return 0

    def allowing_for_skew(self, alias: str) -> AbstractContextManager[object]:
        """This process runs the calls too, so its clock is the only one that counts."""
        return nullcontext()

    def warn_unless_swept(self, alias: str) -> None:
        """No beat is expected to be running."""

    def report_ends(self, alias: str) -> None:
        """As for any eager task, Celery stores no result and sends no event."""
        while celery_ends.report_page(alias, _call_hooks):
            pass

    def report_deleted(self, ends: Sequence[End]) -> None:
        """There is no result to store."""


def _call_hooks(alias: str, end: End) -> None:
    if end.has_hooks:
        end_hooks.call(alias, end.id, end.call.version, eager=True)


class EagerRuntime(InProcessRuntime):
    """Under `task_always_eager`, publishing a call runs it."""

    def publish(self, messages: Sequence[TaskMessage]) -> Rejected:
        broker = MemoryBroker()
        rejected = broker.send(messages)
        for message in broker.messages:
            inline.deliver(message)
        return rejected

    def horizon(self, now: int) -> int:
        """A call that was sent ahead would run early."""
        return now

    def occurrences_armed(self, alias: str, due: int, ids: Sequence[str]) -> None:
        """The sweep that is under way sends them. Sent here, each would run inside the last."""
