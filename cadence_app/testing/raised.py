"""Keeps the exceptions of targets, which Cadence records and retries, where a test can see them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from traceback import TracebackException
from typing import Any
from uuid import UUID

import celery
from celery import signals
from celery.exceptions import Retry

from cadence_app import clock
from cadence_app.errors import Refused
from cadence_app.worker.run import current_run

__unittest = __tracebackhide__ = True

CELERY = str(Path(celery.__file__).parent)
MOST_SHOWN = 5


@dataclass(frozen=True, eq=False, kw_only=True)
class Raised:
    """An exception that left a target."""

    task: str
    #: One, unless the target takes batches.
    call_ids: tuple[UUID, ...]
    at: datetime
    exception: BaseException
    traceback: str = field(repr=False)


class Watch:
    def __init__(self) -> None:
        self.raised: list[Raised] = []
        #: Those that an assertion has expected, or that the developer has been shown.
        self.known: set[Raised] = set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        # Celery tells bound methods apart by their function alone, and timelines can be nested.
        def note(sender: Any, **_: Any) -> None:
            self._note(sender)

        for signal in (signals.task_retry, signals.task_failure):
            signal.connect(note, weak=False)
        try:
            yield
        finally:
            for signal in (signals.task_retry, signals.task_failure):
                signal.disconnect(note)

    def _note(self, task: Any) -> None:
        # The signals' own arguments are copies, made fit for pickling.
        run, error = current_run.get(), sys.exception()
        if isinstance(error, Retry):
            error = error.exc
        if run is None or run.task.name != task.name or len(task.request_stack) > 1:
            return  # A plain task, run eagerly.
        if isinstance(error, BaseException) and not isinstance(error, Refused):
            raised = Raised(
                task=task.name,
                call_ids=tuple(UUID(call.id) for call in run.calls),
                at=clock.to_datetime(clock.now()),
                exception=error,
                traceback=_traceback(error),
            )
            self.raised.append(raised)

    def explain(self, error: BaseException) -> None:
        """A target's exception is the likely cause of the test's own."""
        if (report := self._take_report()) and report not in str(error):
            error.add_note(f"\n{report}")

    def complain(self) -> None:
        if report := self._take_report():
            raise AssertionError(
                f"{report}\n\nIf the test means that to happen, say so with assert_raised() or "
                "assert_failed(), or give the timeline strict=False."
            )

    def _take_report(self) -> str:
        report = self.report()
        self.known.update(self.raised)
        return report

    def report(self) -> str:
        """Each traceback that is not yet known, once however often it was retried."""
        alike: dict[tuple[str, str], list[Raised]] = {}
        for each in self.raised:
            if each not in self.known:
                alike.setdefault((each.task, each.traceback), []).append(each)
        parts = [
            f"The target {task} raised{f' {len(all_):,} times' if all_[1:] else ''}:\n{traceback}"
            for (task, traceback), all_ in alike.items()
        ]
        if len(parts) > MOST_SHOWN:
            parts[MOST_SHOWN:] = [f"{len(parts) - MOST_SHOWN:,} more are in timeline.raised."]
        return "\n\n".join(parts)


def _traceback(error: BaseException) -> str:
    """From the target's own frame on."""
    trace = TracebackException.from_exception(error)
    while len(trace.stack) > 1 and trace.stack[0].filename.startswith(CELERY):
        del trace.stack[0]
    return "".join(trace.format()).rstrip()
