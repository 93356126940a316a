"""What a test can assert about calls and schedules. A failure shows what there is instead."""

from collections.abc import Callable, Coroutine, Sequence
from datetime import datetime, timedelta
from functools import wraps
from typing import Any, Unpack
from uuid import UUID

from asgiref.sync import sync_to_async

from cadence_app.core import clock
from cadence_app.core.validation import due, duration, moment
from cadence_app.models import DelayedCall, Schedule, State
from cadence_app.models.states import ScheduleState
from cadence_app.schedules import timing
from cadence_app.testing import tables
from cadence_app.testing.history import History
from cadence_app.testing.matchers import Filters, Matcher, Target
from cadence_app.testing.raised import ExceptionLog, Raised

# These flags make unittest and pytest end a traceback at the test's own line.
__unittest = __tracebackhide__ = True

type ErrorType = type[BaseException] | tuple[type[BaseException], ...]


def _awaitable[**P, T](assertion: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    @wraps(assertion)
    async def run(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await sync_to_async(assertion)(*args, **kwargs)
        except AssertionError as failure:
            raise failure.with_traceback(None) from None  # This drops asgiref's frames.

    return run


class Assertions:
    """The assertions of a `Timeline`.

    Each takes a target and `Filters`. The target is a task, its name or a signature; without one,
    any task matches. An assertion needs exactly `times` matches, and returns the last of them.
    """

    def __init__(self, now: int) -> None:
        self._now = now
        self._history, self._exceptions = History(now), ExceptionLog()

    @property
    def now(self) -> datetime:
        return clock.to_datetime(self._now)

    @property
    def raised(self) -> list[Raised]:
        """Every exception with which an attempt has ended, in order."""
        return list(self._exceptions.raised)

    # What is to come.

    def assert_armed(
        self,
        target: Target | None = None,
        *,
        after: timedelta | None = None,
        at: datetime | None = None,
        times: int = 1,
        **filters: Unpack[Filters],
    ) -> DelayedCall:
        """Assert that a call is waiting, and due `at` that time or `after` so long from now."""
        matcher = _armed_matcher(target, filters)
        if after is not None or at is not None:
            _require_due(matcher, due(after, at, self._now))
        return self._expect("armed call", matcher, self._history.waiting(), _positive(times))[-1]

    def assert_not_armed(self, target: Target | None = None, **filters: Unpack[Filters]) -> None:
        self._expect("armed call", _armed_matcher(target, filters), self._history.waiting(), 0)

    def assert_scheduled(
        self,
        target: Target | None = None,
        *,
        cron: str | None = None,
        zone: str | None = None,
        every: timedelta | None = None,
        next_at: datetime | None = None,
        paused: bool = False,
        times: int = 1,
        **filters: Unpack[Filters],
    ) -> Schedule:
        """Assert that a schedule is active, or with `paused=True` that it is paused."""
        matcher = Matcher(target, filters)
        matcher.equal("cron", cron and timing.recurring(cron, None, "UTC").cron)
        matcher.equal("zone", zone and timing.recurring("@daily", None, zone).zone)
        if every is not None:
            period = clock.to_timedelta(duration("every", every))
            matcher.where(f"every {period}", lambda row: row.every == period)
        if next_at is not None:
            first = clock.to_datetime(moment("next_at", next_at))
            matcher.where(
                f"next due {tables.format_time(first)}",
                lambda r: tables.next_occurrence(r) == first,
            )
        state = ScheduleState.PAUSED if paused else ScheduleState.ACTIVE
        matcher.where(f"that is {state}", lambda row: row.state == state)
        return self._expect_schedules(matcher, _positive(times))[-1]

    def assert_not_scheduled(
        self, target: Target | None = None, **filters: Unpack[Filters]
    ) -> None:
        """Assert that no schedule matches, whether active or paused."""
        self._expect_schedules(Matcher(target, filters), 0)

    # What has happened.

    def assert_ran(
        self,
        target: Target | None = None,
        *,
        at: datetime | None = None,
        times: int = 1,
        **filters: Unpack[Filters],
    ) -> DelayedCall:
        """Assert that a call is done, by an attempt that started `at` that time."""
        matcher = Matcher(target, filters)
        if at is not None:
            began = clock.to_datetime(moment("at", at))
            matcher.where(
                f"started {tables.format_time(began)}", lambda call: call.started_at == began
            )
        return self._expect_state(State.DONE, matcher, times)[-1]

    def assert_not_run(self, target: Target | None = None, **filters: Unpack[Filters]) -> None:
        """Assert that no call has started, even one that then failed or was refused."""
        matcher = Matcher(target, filters)
        matcher.where("that started", lambda call: call.attempt > 0)
        calls = [*(call for call, _ in self._exceptions.attempts), *self._history.calls()]
        if found := list({call.pk: call for call in calls if matcher.matches(call)}.values()):
            raise self._failure("call", matcher, 0, len(found), [tables.calls("Started", found)])

    def assert_dropped(
        self, target: Target | None = None, *, times: int = 1, **filters: Unpack[Filters]
    ) -> DelayedCall:
        return self._expect_state(State.DROPPED, Matcher(target, filters), times)[-1]

    def assert_cancelled(
        self, target: Target | None = None, *, times: int = 1, **filters: Unpack[Filters]
    ) -> DelayedCall:
        return self._expect_state(State.CANCELLED, Matcher(target, filters), times)[-1]

    def assert_refused(
        self,
        target: Target | None = None,
        *,
        reason: str | None = None,
        times: int = 1,
        **filters: Unpack[Filters],
    ) -> DelayedCall:
        matcher = Matcher(target, filters)
        matcher.equal("reason", reason)
        calls = self._expect_state(State.REFUSED, matcher, times)
        for call in calls:
            self._exceptions.loops.pop(call.pk, None)
        return calls[-1]

    def assert_failed(
        self,
        target: Target | None = None,
        *,
        error: ErrorType | None = None,
        times: int = 1,
        **filters: Unpack[Filters],
    ) -> DelayedCall:
        """Assert that a call failed for good with `error`. A strict timeline then allows that."""
        matcher = Matcher(target, filters)
        if error is not None:
            self._require_error(matcher, error)
        calls = self._expect_state(State.FAILED, matcher, times)
        self._exceptions.known.update(self._raised_by(calls, error or BaseException))
        return calls[-1]

    def assert_raised(
        self,
        target: Target | None = None,
        *,
        error: ErrorType = BaseException,
        **filters: Unpack[Filters],
    ) -> BaseException:
        """Assert that an attempt raised `error`, even if a later one succeeded.

        A strict timeline then allows the matching exceptions that have been raised so far.
        """
        matcher = Matcher(target, filters)
        self._require_error(matcher, error)
        attempts = [call for call, _ in self._exceptions.attempts]
        raised = self._raised_by(list(filter(matcher.matches, attempts)), error)
        if not raised:
            raise self._call_failure("call", matcher, 1, 0)
        self._exceptions.known.update(raised)
        return raised[-1].exception

    aassert_armed = _awaitable(assert_armed)
    aassert_not_armed = _awaitable(assert_not_armed)
    aassert_scheduled = _awaitable(assert_scheduled)
    aassert_not_scheduled = _awaitable(assert_not_scheduled)
    aassert_ran = _awaitable(assert_ran)
    aassert_not_run = _awaitable(assert_not_run)
    aassert_dropped = _awaitable(assert_dropped)
    aassert_cancelled = _awaitable(assert_cancelled)
    aassert_refused = _awaitable(assert_refused)
    aassert_failed = _awaitable(assert_failed)
    aassert_raised = _awaitable(assert_raised)

    def _require_error(self, matcher: Matcher, error: ErrorType) -> None:
        kinds = error if isinstance(error, tuple) else (error,)
        if not all(isinstance(kind, type) for kind in kinds):
            raise TypeError(f"error is {error!r:.80}. Give a class, such as ValueError.")
        armings = {_arming(call) for call, _ in self._attempts_raising(error)}
        names = " or ".join(kind.__name__ for kind in kinds)
        matcher.where(f"that raised {names}", lambda call: _arming(call) in armings)

    def _raised_by(self, calls: Sequence[DelayedCall], error: ErrorType) -> list[Raised]:
        armings = set(map(_arming, calls))
        return [each for call, each in self._attempts_raising(error) if _arming(call) in armings]

    def _attempts_raising(self, error: ErrorType) -> list[tuple[DelayedCall, Raised]]:
        attempts = self._exceptions.attempts
        return [
            (call, each) for call, each in attempts if each and isinstance(each.exception, error)
        ]

    def _expect_state(self, state: State, matcher: Matcher, times: int) -> list[DelayedCall]:
        calls = [call for call in self._history.calls() if call.state == state]
        return self._expect(f"{state} call", matcher, calls, _positive(times))

    def _expect(
        self, noun: str, matcher: Matcher, calls: Sequence[DelayedCall], times: int
    ) -> list[DelayedCall]:
        found = list(filter(matcher.matches, calls))
        if len(found) == times:
            return found
        raise self._call_failure(noun, matcher, times, len(found))

    def _call_failure(self, noun: str, matcher: Matcher, times: int, found: int) -> AssertionError:
        def relevance(call: DelayedCall) -> tuple[bool, bool]:
            """Put the rows that the assertion is about first, as a long table is cut short."""
            return not matcher.matches(call), matcher.task not in (None, call.task)

        armed = sorted(self._history.waiting(), key=relevance)
        shown = [tables.calls("Armed", armed)]
        if rest := [call for call in reversed(self._history.calls()) if call.finished_at]:
            shown.append(tables.calls("Ended", sorted(rest, key=relevance)))
        return self._failure(noun, matcher, times, found, shown)

    def _expect_schedules(self, matcher: Matcher, times: int) -> list[Schedule]:
        schedules = self._history.schedules()
        found = list(filter(matcher.matches, schedules))
        if len(found) == times:
            return found
        schedules.sort(key=lambda row: matcher.task not in (None, row.task))
        shown = [tables.schedules("Schedules", schedules)]
        raise self._failure("schedule", matcher, times, len(found), shown)

    def _failure(
        self, noun: str, matcher: Matcher, times: int, found: int, shown: list[str]
    ) -> AssertionError:
        expected = f"{times or 'no'} {noun}{'s' if times > 1 else ''}{matcher}"
        parts = [
            f"Expected {expected}, but found {found or 'none'}.",
            *shown,
            self._exceptions.report(),
        ]
        return AssertionError("\n\n".join(filter(None, parts)))


def _arming(call: DelayedCall) -> tuple[UUID, int]:
    """Identify one arming of a call. The id is not enough, as a replacement keeps it."""
    return call.pk, call.armings


def _armed_matcher(target: Target | None, filters: Filters) -> Matcher:
    matcher = Matcher(target, filters)
    if target is None and not filters:
        # Whether a schedule's next occurrence is armed yet depends on the second of the day.
        matcher.where("outside schedules", lambda call: call.schedule_id is None)
    return matcher


def _require_due(matcher: Matcher, instant: int) -> None:
    at = clock.to_datetime(instant)
    matcher.where(f"due {tables.format_time(at)}", lambda call: call.due_at == at)


def _positive(times: int) -> int:
    if type(times) is not int or times < 1:
        raise ValueError(
            f"times is {times!r:.80}. Give 1 or more, or use assert_not_armed(), "
            "assert_not_run() or assert_not_scheduled()."
        )
    return times
