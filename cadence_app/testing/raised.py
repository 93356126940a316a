"""Keeps the exceptions of targets, which Cadence records and retries, where a test can see them."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from traceback import TracebackException
from uuid import UUID

import celery
from celery.exceptions import Retry
from django.db import Error

from cadence_app.calls import loop_guard
from cadence_app.core import clock
from cadence_app.core.errors import Refused
from cadence_app.models import DelayedCall
from cadence_app.signals import Outcome

__unittest = __tracebackhide__ = True

CELERY = str(Path(celery.__file__).parent)
MOST_SHOWN = 5


@dataclass(frozen=True, eq=False, kw_only=True)
class Raised:
    """An exception with which an attempt ended."""

    task: str
    #: There is one id, unless the target takes batches.
    call_ids: tuple[UUID, ...]
    at: datetime
    exception: BaseException
    traceback: str = field(repr=False)


class ExceptionLog:
    def __init__(self) -> None:
        self.raised: list[Raised] = []
        #: The exceptions that an assertion has expected, or that the developer has been shown.
        self.known: set[Raised] = set()
        #: Each call as it was in an attempt that did not succeed, and what that raised. The row
        #: forgets the attempt when it is replayed, or replaced under its key.
        self.attempts: list[tuple[DelayedCall, Raised | None]] = []
        #: Why the loop guard refused each call that no assertion has expected, by the call's id.
        self.loops: dict[UUID, str] = {}

    def add_refusal(self, outcome: Outcome, **_: object) -> None:
        if not outcome.attempt and (outcome.reason or "").startswith(loop_guard.REASON):
            self.loops[outcome.id] = f"The loop guard refused {outcome.task}. {outcome.reason}"

    def add(self, alias: str, task: str, errors: dict[str, BaseException | None]) -> None:
        """Keep the exception, if any, with which each call's attempt has just ended."""
        by_call: dict[UUID, Raised] = {}
        for error in {id(each): each for each in errors.values()}.values():
            cause = (error.exc or error) if isinstance(error, Retry) else error
            if cause is not None and not isinstance(cause, Refused):
                raised = Raised(
                    task=task,
                    call_ids=tuple(UUID(pk) for pk, each in errors.items() if each is error),
                    at=clock.to_datetime(clock.now()),
                    exception=cause,
                    traceback=_traceback(cause),
                )
                self.raised.append(raised)
                by_call |= dict.fromkeys(raised.call_ids, raised)
        with suppress(Error):  # The target may have broken the test's transaction.
            calls = DelayedCall._base_manager.using(alias).filter(pk__in=list(errors))
            self.attempts += [(call, by_call.get(call.pk)) for call in calls]

    def explain(self, error: BaseException) -> None:
        """Add the targets' exceptions to the test's own, since they are its likely cause."""
        if (report := self._take_report()) and report not in str(error):
            error.add_note(f"\n{report}")

    def complain(self) -> None:
        if report := self._take_report():
            raise AssertionError(
                f"{report}\n\nIf the test means that to happen, say so with assert_raised(), "
                "assert_failed() or assert_refused(), or give the timeline strict=False."
            )

    def _take_report(self) -> str:
        report = self.report()
        self.known.update(self.raised)
        self.loops.clear()
        return report

    def report(self) -> str:
        """Return each traceback that is not yet known, once however often it was retried."""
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
        return "\n\n".join([*parts, *list(dict.fromkeys(self.loops.values()))[:MOST_SHOWN]])


def _traceback(error: BaseException) -> str:
    """Return the traceback from the target's own frame on."""
    trace = TracebackException.from_exception(error)
    while len(trace.stack) > 1 and trace.stack[0].filename.startswith(CELERY):
        del trace.stack[0]
    return "".join(trace.format()).rstrip()
