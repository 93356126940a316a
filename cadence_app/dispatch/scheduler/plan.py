"""Works out, by a schedule's policies, which occurrences run. `occurrences` stores the result."""

from typing import NamedTuple

from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.core.recurrence import NEVER
from cadence_app.models.states import Missed, Overlap, State
from cadence_app.storage.schedule_rows import ScheduleRow

DROP, LATEST, CATCH_UP = Missed.values
SKIP, QUEUE = Overlap.values
LONGEST_TOLERANCE = 30 * clock.SECOND
#: The most skipped occurrences that one plan records in rows of their own. The rest share a row.
MAX_SKIP_ROWS = 20


class LastRun(NamedTuple):
    """The schedule's last run. If it is still going, `end` is how long it is known to last."""

    armed: int
    start: int
    end: int


class NotRun(NamedTuple):
    """An occurrence, or a stretch of them, that will not run."""

    due: int
    state: str
    reason: str


def _drop_tolerance(gap: int) -> int:
    """Return how late an occurrence may start under `missed="drop"`, given the gap to the next."""
    return max(clock.SECOND, min(gap // 10, LONGEST_TOLERANCE))


class Plan:
    """What becomes of one schedule's occurrences. `due` is the first that is not dealt with."""

    __slots__ = ("busy_since", "due", "end", "not_run", "now", "recurrence", "row", "run")

    def __init__(self, row: ScheduleRow, run: LastRun | None, now: int) -> None:
        self.row, self.run, self.now, self.recurrence = row, run, now, row.recurrence()
        self.due, self.busy_since = row.next_at or NEVER, row.busy_since
        self.end = NEVER if row.expires_at is None else row.expires_at
        self.not_run: list[NotRun] = []
        if run and row.overlap == SKIP:
            self._skip(run)
        if self.end <= now:
            self._give_up(self.end, State.DROPPED, "MISSED")

    def take(self, until: int) -> int | None:
        """Return the occurrence to arm, if one is due by then. The schedule must be idle."""
        if self.due <= self.now:
            self._give_up(self._first_worth_running(), State.DROPPED, "MISSED")
        if self.due > until or self.due >= self.end:
            return None
        if not (self.run and self.now - self.run.end <= conf().look_ahead):
            self.busy_since = None
        taken, self.due = self.due, self.recurrence.after(self.due)
        return taken

    def overdue(self, taken: int) -> int | None:
        row = self.row
        if row.overdue_given or row.missed == CATCH_UP:
            return row.overdue
        if row.missed == LATEST:
            allowed = self.due - taken - 1
        else:
            waited = max(self.now - taken, 0) if self._is_queued(taken) else 0
            allowed = waited + _drop_tolerance(self.due - taken)
        # An `overdue` that was not given comes from the task's own `expires`.
        return min(allowed, row.overdue or allowed)

    def _is_queued(self, due: int) -> bool:
        """Return whether the occurrence had to wait for the last run."""
        return self.run is not None and self.row.overlap == QUEUE and due < self.run.end

    def _first_worth_running(self) -> int:
        row, recurrence = self.row, self.recurrence
        first = self.due if row.missed == CATCH_UP else recurrence.latest(self.due, self.now)
        allowed = row.overdue
        by_policy = allowed is None or not row.overdue_given
        if by_policy and row.missed == DROP and not self._is_queued(first):
            tolerance = _drop_tolerance(recurrence.after(first) - first)
            allowed = min(tolerance, allowed or tolerance)
        if allowed is not None and first < self.now - allowed:
            return recurrence.after(self.now - allowed - 1)
        return first

    def _skip(self, run: LastRun) -> None:
        if run.start - run.armed > conf().stale_after:
            self.busy_since = None  # That was another outage, so its occurrences are owed too.
        since = self.busy_since or run.start
        if self.due < since:  # The occurrence was late before that run began.
            if self.row.missed == CATCH_UP:
                # Once a run takes as long as the gap, the runs that follow count as one long run.
                # Otherwise the schedule might never catch up.
                if run.end - run.start >= self.recurrence.after(self.due) - self.due:
                    self.busy_since = since
                return
            if self.recurrence.after(since - 1) >= run.end:
                return
            self._give_up(since, State.DROPPED, "MISSED")
        self.busy_since = None
        for left in reversed(range(MAX_SKIP_ROWS)):
            if self.due >= min(run.end, self.end):
                return
            self._give_up(self.due + 1 if left else run.end, State.SKIPPED, "STILL_RUNNING")

    def _give_up(self, before: int, state: State, why: str) -> None:
        """Give up the occurrences before then, in one record."""
        before = min(before, self.end)
        if self.due < before:
            first, last = self.due, self.recurrence.latest(self.due, before - 1)
            which = f"the occurrence at {_shown(first)}"
            if last > first:
                which = f"every occurrence from {_shown(first)} to {_shown(last)}"
            self.not_run.append(NotRun(first, state.value, f"{why}: {which}."))
            self.due = self.recurrence.after(last)


def _shown(instant: int) -> str:
    return clock.to_datetime(instant).isoformat()
