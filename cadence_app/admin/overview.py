"""The overview's figures. Each comes from a bounded stretch of an index."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from math import ceil
from typing import Any

from django.db.models import BooleanField, Case, Count, When
from django.utils import timezone

from cadence_app import health
from cadence_app.admin import history, paging, plans, privacy
from cadence_app.admin.charts import Bar, chart
from cadence_app.admin.display import amount, badge, span, stamp, when
from cadence_app.admin.links import Links
from cadence_app.admin.paging import Rows, count_to, raw
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch import marks
from cadence_app.health.backlogs import backlogs
from cadence_app.models import DelayedCall, Mark, Schedule, State
from cadence_app.models.unsuccessful import UNSUCCESSFUL
from cadence_app.storage import databases

HOURS, DAYS = 24, 7
#: The most calls that are counted for an hour's bar, timed in an hour, and grouped in a state.
HOUR_CAP, TIMED, GROUPED = 2000, 200, 1000
GROUPS, ACTIONS = 15, 8


class Overview:
    """If `exact`, it counts every call, however long that takes."""

    def __init__(self, calls: Rows, links: Links, inspect: bool, exact: bool) -> None:
        self._calls, self._links, self._inspect, self._exact = calls, links, inspect, exact
        self._now, self._ranks = clock.now(), plans.ranks(calls.db)
        self._capped = False

    def context(self) -> dict[str, Any]:
        alias, now = self._calls.db, timezone.localtime(clock.to_datetime(self._now))
        late = [each for each in backlogs(alias) if each.lag]
        swept = Mark.objects.using(alias).when(marks.sweep(conf().region))
        # Hours are elapsed time, and days are the calendar's.
        hour = now.replace(minute=0, second=0, microsecond=0).astimezone(UTC)
        midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
        hours = [hour + timedelta(hours=n) for n in range(1 - HOURS, HOURS + 1)]
        days = [midnight + timedelta(days=n) for n in range(DAYS + 1)]
        return {
            "problems": health.problems(),
            "swept": when((swept and clock.to_datetime(swept)) or None),
            "lag": _span(max((each.lag for each in late), default=0)),
            "late": amount(sum(each.calls for each in late), "call"),
            "late_url": self._list(due="late"),
            "tiles": self._tiles(),
            "hours": self._due(hours[HOURS - 1 :], HOUR_CAP, "%H:%M", 4),
            "days": self._due(days, paging.CAP, "%a", 1),
            "lateness": self._lateness(hours[: HOURS + 1]),
            **self._failures(),
            "actions": self._actions(),
            "capped": self._capped,
            "timed": TIMED,
            "exact_url": self._links.to(DelayedCall, "overview", exact=1),
            "database": alias,
            "databases": databases.aliases(),
        }

    def _list(self, **query: Any) -> str | None:
        return self._links.to(DelayedCall, "changelist", **query)

    def _count(self, parts: list[Rows], cap: int) -> tuple[int, bool]:
        """And whether there are more."""
        total = sum(count_to(part, None if self._exact else cap) for part in parts)
        more = total > cap and not self._exact
        self._capped |= more
        return cap if more else total, more

    def _tiles(self) -> list[dict[str, Any]]:
        calls, cap = self._calls, paging.CAP
        if self._exact:
            tally = dict(calls.order_by().values_list("state").annotate(Count("pk")))
            counts = {state: (tally.get(state, 0), False) for state in State.values}
        else:
            latest = list(plans.finished(calls).values_list("state", flat=True)[: cap + 1])
            tally, more = Counter(latest[:cap]), len(latest) > cap
            self._capped |= more
            counts = {state: (tally[state], more) for state in State.values}
            for state in plans.LIVE:
                parts = [plans.live(calls, state, rank) for rank in self._ranks]
                counts[state] = self._count(parts, cap)
            for state in UNSUCCESSFUL if more else ():
                counts[state] = self._count([plans.unsuccessful(calls, state, self._ranks)], cap)
        return [
            {
                "state": state,
                "figure": _figure(count, more),
                "empty": not count,
                "url": self._list(state=state),
            }
            for state, (count, more) in counts.items()
        ]

    def _due(self, edges: list[datetime], cap: int, form: str, step: int) -> Any:
        bars = []
        for place, (first, last) in enumerate(pairwise(edges)):
            start, end = max(clock.instant(first), self._now), clock.instant(last)
            parts = [
                plans.live(self._calls, State.PENDING, rank, start, end - 1) for rank in self._ranks
            ]
            count, more = self._count(parts, cap)
            title = f"{_figure(count, more)} due from {stamp(clock.to_datetime(start))}"
            url = self._list(state=State.PENDING, due=f"{start}..{end}") if count else None
            bars.append(Bar(_tick(first, form, place, step), title, count, capped=more, url=url))
        top = max(bars, key=lambda bar: (bar.value, bar.capped))
        return chart(bars, _figure(int(top.value), top.capped))

    def _lateness(self, edges: list[datetime]) -> Any:
        bars, columns = [], [raw(name) for name in ("started_at", "due_at", "armed_at")]
        for place, (first, last) in enumerate(pairwise(edges)):
            calls = plans.finished(self._calls, clock.instant(first))
            rows = calls.filter(finished_at__lt=clock.instant(last)).values_list(*columns)[:TIMED]
            # A call armed for a time already past has been waiting only since it was armed.
            waits = (start - max(due, armed) for start, due, armed in rows if start)
            # A retry that never started has the start of the attempt before it.
            late = sorted(wait for wait in waits if wait >= 0)
            tick, title = _tick(first, "%H:%M", place, 4), f"From {stamp(first)}"
            if not late:
                bars.append(Bar(tick, f"{title}: none timed", 0))
                continue
            median, high = (late[ceil(len(late) * share) - 1] for share in (0.5, 0.95))
            title += f": median {_span(median)}, 95% within {_span(high)}"
            bars.append(Bar(tick, f"{title}, of {amount(len(late), 'call')}", high, inner=median))
        return chart(bars, _span(int(max(bar.value for bar in bars))))

    def _failures(self) -> dict[str, Any]:
        groups: dict[tuple[str, str, str | None], dict[str, Any]] = {}
        raised = Case(When(privacy.RAISED, True), default=False, output_field=BooleanField())
        sampled = False
        for state in (State.FAILED, State.DROPPED):
            calls = plans.unsuccessful(self._calls, state, self._ranks)
            rows = list(calls.values_list("task", "reason", raised, "finished_at")[: GROUPED + 1])
            sampled |= len(rows) > GROUPED
            for task, reason, was_raised, finished in rows[:GROUPED]:
                error = privacy.error_name(reason, was_raised) if state == State.FAILED else None
                first = {"count": 0, "last": finished, "reason": reason}
                groups.setdefault((task, state, error), first)["count"] += 1
        largest = sorted(groups.items(), key=lambda item: -item[1]["count"])[:GROUPS]
        failures = [
            {
                "task": task,
                "badge": badge(state),
                "error": error or ("Too late to start" if state == State.DROPPED else "Other"),
                "example": self._inspect and _message(group["reason"], error),
                "count": f"{group['count']:,}",
                "last": when(group["last"]),
                "url": self._list(state=state, task=task, error=error),
            }
            for (task, state, error), group in largest
        ]
        hidden = len(groups) - len(failures)
        return {"failures": failures, "grouped": sampled and f"{GROUPED:,}", "ungrouped": hidden}

    def _actions(self) -> list[dict[str, Any]]:
        models = [each for each in (DelayedCall, Schedule) if self._links.to(each, "changelist")]
        return [
            {
                "when": when(clock.to_datetime(clock.instant(entry.action_time))),
                "user": entry.user,
                "text": entry.get_change_message(),
                "subject": entry.object_id and entry.object_repr.partition("[")[0],
                "url": entry.object_id
                and self._links.to(entry.content_type.model_class(), "change", entry.object_id),  # type: ignore[union-attr]
            }
            for entry in history.latest(models, ACTIONS)
        ]


def _message(reason: str | None, error: str | None) -> str:
    return (reason or "").removeprefix(error or "").removeprefix(": ")


def _figure(count: int, more: bool) -> str:
    return f"{count:,}{'+' * more}"


def _span(microseconds: int) -> str:
    return span(clock.to_timedelta(microseconds))


def _tick(moment: datetime, form: str, place: int, step: int) -> str:
    return timezone.localtime(moment).strftime(form) if place % step == step // 2 else ""
