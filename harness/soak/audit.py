"""Holds the record against the ledger. Of Cadence it asks only what was dropped."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field
from itertools import pairwise

from harness.record import Event
from harness.soak.ledger import Entry, Fault, Ledger

FINISH_WRITTEN_WITHIN = 0.25
"""Seconds from a target's end to its recorded finish: 50 ms, and room for a busy machine."""

BEGINS_WITHIN = 0.5
"""Seconds from the check of `overdue` to a target's first line, on a busy machine."""

RECONNECTS_WITHIN = 2.0
"""Seconds from the database's return until a worker has written the finishes it had kept."""


@dataclass
class Findings:
    """The labels of the calls under each heading."""

    ran: list[str] = field(default_factory=list)
    withdrawn: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    cut_short: list[str] = field(default_factory=list)
    repeats: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    past_overdue: list[str] = field(default_factory=list)
    too_often: list[str] = field(default_factory=list)
    early: list[str] = field(default_factory=list)
    started_after_cancel: list[str] = field(default_factory=list)
    unexplained_repeats: list[str] = field(default_factory=list)

    @property
    def violations(self) -> list[str]:
        untimely = self.early + self.past_overdue + self.started_after_cancel
        return self.lost + untimely + self.too_often + self.unexplained_repeats


class Audit:
    def __init__(
        self, ledger: Ledger, starts: list[Event], ends: list[Event], dropped: Container[str] = ()
    ) -> None:
        """`dropped` has the labels of the calls that are recorded as dropped."""
        self._ledger, self._dropped = ledger, dropped
        self._starts: dict[str, list[Event]] = defaultdict(list)
        self._last_start_by: dict[int, float] = {}
        for start in sorted(starts, key=lambda event: event.time):
            self._starts[start.label].append(start)
            if not start.sliced:
                self._last_start_by[start.pid] = start.time
        self._ends = {(end.label, end.pid, end.attempt): end.time for end in ends}

    def findings(self) -> Findings:
        findings = Findings()
        for entry in self._ledger.entries:
            starts = self._starts[entry.label]
            self._outcome(entry, findings).append(entry.label)
            if any(start.time < _due(entry, start) for start in starts):
                findings.early.append(entry.label)
            if (
                starts
                and entry.overdue
                and starts[0].time > entry.due + entry.overdue + BEGINS_WITHIN
            ):
                findings.past_overdue.append(entry.label)
            if len(starts) > entry.attempts:
                findings.too_often.append(entry.label)
            if entry.withdrawn_at and not all(self._died(s, entry.withdrawn_at) for s in starts):
                findings.started_after_cancel.append(entry.label)
            for earlier, later in pairwise(starts):
                findings.repeats.append(entry.label)
                if earlier.attempt == later.attempt or not self._died(earlier, later.time):
                    findings.unexplained_repeats.append(entry.label)
        return findings

    def _outcome(self, entry: Entry, findings: Findings) -> list[str]:
        """Each call is under exactly one of these headings."""
        if entry.withdrawn_at:
            return findings.withdrawn
        if any(self._end(start) for start in self._starts[entry.label]):
            return findings.ran
        if entry.label in self._dropped and entry.overdue:
            return findings.dropped
        if entry.unknown in {"arm", "cancel", "replace"}:
            return findings.unknown
        if entry.too_late_at and self._cut_short(entry, entry.too_late_at):
            return findings.cut_short
        return findings.lost

    def _end(self, start: Event) -> float | None:
        return self._ends.get((start.label, start.pid, start.attempt))

    def _cut_short(self, entry: Entry, too_late_at: float) -> bool:
        """Was the attempt that a cancel came too late for ended by a fault?"""
        if starts := self._starts[entry.label]:
            return self._died(starts[-1], float("inf"))
        # The fault fell between the guard and the target's first line, which leaves no trace.
        return any(
            (fault.killed or fault.database_down)
            and entry.due <= fault.ended
            and fault.began <= too_late_at + FINISH_WRITTEN_WITHIN
            for fault in self._ledger.faults
        )

    def _died(self, start: Event, before: float) -> bool:
        """Was this attempt's process killed, by `before`, with its finish not yet written?"""
        kills = (fault for fault in self._ledger.faults if start.pid in fault.killed)
        kill = next((k for k in kills if start.time <= k.ended and k.began <= before), None)
        return kill is not None and not self._finish_written(start, kill)

    def _finish_written(self, start: Event, kill: Fault) -> bool:
        end = self._end(start)
        if end is None:
            return False
        if end < self._last_start_by[start.pid] <= kill.ended:
            return True  # A process writes its finishes with its next message's start.
        deadline = end + FINISH_WRITTEN_WITHIN
        for fault in self._ledger.faults:
            back = fault.ended + RECONNECTS_WITHIN
            if fault.database_down and fault.began <= deadline and end <= back:
                deadline = max(deadline, back)
        return deadline < kill.began


def _due(entry: Entry, start: Event) -> float:
    """The time before which this start would have been early."""
    if entry.moved_to is None:
        return entry.due
    if entry.moved_at is not None and start.time > entry.moved_at:
        return entry.moved_to
    return min(entry.due, entry.moved_to)
