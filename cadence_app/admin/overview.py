"""The overview's figures. Each comes from a bounded range of an index."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from math import ceil
from typing import Any

from django.db.models import BooleanField, Case, Count, When
from django.utils import timezone

from cadence_app import health
from cadence_app.admin import history, paging, privacy, query_plans
from cadence_app.admin.charts import Bar, chart
from cadence_app.admin.display import badge, duration, pluralize, time_tag, timestamp
from cadence_app.admin.links import Links
from cadence_app.admin.paging import Rows, count_up_to
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.dispatch import marks
from cadence_app.health.backlogs import backlogs
from cadence_app.models import DelayedCall, Mark, Schedule, State
from cadence_app.models.fields import as_microseconds
from cadence_app.models.unsuccessful import UNSUCCESSFUL
from cadence_app.storage import databases

HOURS, DAYS = 24, 7
#: An hour's bar counts at most this many calls.
HOUR_CAP = 2000
#: An hour's lateness is that of its last so many calls.
LATENESS_SAMPLE = 200
#: Failures are grouped from the latest so many calls in each state.
FAILURE_SAMPLE = 1000
MAX_GROUPS, MAX_ACTIONS = 15, 8


class Overview:
    """Builds the overview's context. With `exact` it counts every call, however long that takes."""

    def __init__(self, calls: Rows, links: Links, inspect: bool, exact: bool) -> None:
        self._calls, self._links, self._inspect, self._exact = calls, links, inspect, exact
        self._now, self._ranks = clock.now(), query_plans.region_ranks(calls.db)
        self._capped = False

    def context(self) -> dict[str, Any]:
        alias, now = self._calls.db, timezone.localtime(clock.to_datetime(self._now))
        late = [each for each in backlogs(alias, exact=self._exact) if each.lag]
        self._capped |= (more := any(each.capped for each in late))
        swept = Mark.objects.using(alias).when(marks.sweep(conf().region))
        # Hours are elapsed time, and days are the calendar's.
        hour = now.replace(minute=0, second=0, microsecond=0).astimezone(UTC)
        midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
        hours = [hour + timedelta(hours=n) for n in range(1 - HOURS, HOURS + 1)]
        days = [midnight + timedelta(days=n) for n in range(DAYS + 1)]
        return {
            "problems": health.problems(),
            "swept": time_tag((swept and clock.to_datetime(swept)) or None),
            "lag": _duration(max((each.lag for each in late), default=0)),
            "late": pluralize(sum(each.calls for each in late), "call") + " or more" * more,
            "late_url": self._list_url(due="late"),
            "tiles": self._tiles(),
            "hours": self._due_chart(hours[HOURS - 1 :], HOUR_CAP, "%H:%M", 4),
            "days": self._due_chart(days, paging.CAP, "%a", 1),
            "lateness": self._lateness_chart(hours[: HOURS + 1]),
            **self._failures(),
            "actions": self._actions(),
            "capped": self._capped,
            "timed": LATENESS_SAMPLE,
            "exact_url": self._links.to(DelayedCall, "overview", exact=1),
            "database": alias,
            "databases": databases.aliases(),
        }

    def _list_url(self, **query: Any) -> str | None:
        return self._links.to(DelayedCall, "changelist", **query)

    def _count(self, parts: list[Rows], cap: int) -> tuple[int, bool]:
        """Return the count, and whether it stopped at the cap."""
        total = sum(count_up_to(part, None if self._exact else cap) for part in parts)
        more = total > cap and not self._exact
        self._capped |= more
        return cap if more else total, more

    def _tiles(self) -> list[dict[str, Any]]:
        calls, cap = self._calls, paging.CAP
        if self._exact:
            tally = dict(calls.order_by().values_list("state").annotate(Count("pk")))
            counts = {state: (tally.get(state, 0), False) for state in State.values}
        else:
            latest = list(query_plans.finished(calls).values_list("state", flat=True)[: cap + 1])
            tally, more = Counter(latest[:cap]), len(latest) > cap
            self._capped |= more
            counts = {state: (tally[state], more) for state in State.values}
            for state in query_plans.UNFINISHED_STATES:
                parts = [query_plans.unfinished(calls, state, rank) for rank in self._ranks]
                counts[state] = self._count(parts, cap)
            for state in UNSUCCESSFUL if more else ():
                counts[state] = self._count(
                    [query_plans.unsuccessful(calls, state, self._ranks)], cap
                )
        return [
            {
                "state": state,
                "figure": _format_count(count, more),
                "empty": not count,
                "url": self._list_url(state=state),
            }
            for state, (count, more) in counts.items()
        ]

    def _due_chart(self, edges: list[datetime], cap: int, form: str, step: int) -> Any:
        bars = []
        for place, (first, last) in enumerate(pairwise(edges)):
            start, end = max(clock.instant(first), self._now), clock.instant(last)
            parts = [
                query_plans.unfinished(self._calls, State.PENDING, rank, start, end - 1)
                for rank in self._ranks
            ]
            count, more = self._count(parts, cap)
            title = f"{_format_count(count, more)} due from {timestamp(clock.to_datetime(start))}"
            url = self._list_url(state=State.PENDING, due=f"{start}..{end}") if count else None
            bars.append(Bar(_tick(first, form, place, step), title, count, capped=more, url=url))
        top = max(bars, key=lambda bar: (bar.value, bar.capped))
        return chart(bars, _format_count(int(top.value), top.capped))

    def _lateness_chart(self, edges: list[datetime]) -> Any:
        bars, columns = [], [as_microseconds(name) for name in ("started_at", "due_at", "armed_at")]
        for place, (first, last) in enumerate(pairwise(edges)):
            calls = query_plans.finished(self._calls, clock.instant(first))
            rows = calls.filter(finished_at__lt=clock.instant(last)).values_list(*columns)[
                :LATENESS_SAMPLE
            ]
            # A call armed for a time already past has been waiting only since it was armed.
            waits = (start - max(due, armed) for start, due, armed in rows if start)
            # A retry that never started has the start of the attempt before it.
            late = sorted(wait for wait in waits if wait >= 0)
            tick, title = _tick(first, "%H:%M", place, 4), f"From {timestamp(first)}"
            if not late:
                bars.append(Bar(tick, f"{title}: none timed", 0))
                continue
            median, high = (late[ceil(len(late) * share) - 1] for share in (0.5, 0.95))
            title += f": median {_duration(median)}, 95% within {_duration(high)}"
            bars.append(
                Bar(tick, f"{title}, of {pluralize(len(late), 'call')}", high, inner=median)
            )
        return chart(bars, _duration(int(max(bar.value for bar in bars))))

    def _failures(self) -> dict[str, Any]:
        groups: dict[tuple[str, str, str | None], dict[str, Any]] = {}
        raised = Case(When(privacy.RAISED, True), default=False, output_field=BooleanField())
        sampled = False
        for state in (State.FAILED, State.DROPPED):
            calls = query_plans.unsuccessful(self._calls, state, self._ranks)
            rows = list(
                calls.values_list("task", "reason", raised, "finished_at")[: FAILURE_SAMPLE + 1]
            )
            sampled |= len(rows) > FAILURE_SAMPLE
            for task, reason, was_raised, finished in rows[:FAILURE_SAMPLE]:
                error = privacy.error_name(reason, was_raised) if state == State.FAILED else None
                first = {"count": 0, "last": finished, "reason": reason}
                groups.setdefault((task, state, error), first)["count"] += 1
        largest = sorted(groups.items(), key=lambda item: -item[1]["count"])[:MAX_GROUPS]
        failures = [
            {
                "task": task,
                "badge": badge(state),
                "error": error or ("Too late to start" if state == State.DROPPED else "Other"),
                "example": self._inspect and _message(group["reason"], error),
                "count": f"{group['count']:,}",
                "last": time_tag(group["last"]),
                "url": self._list_url(state=state, task=task, error=error),
            }
            for (task, state, error), group in largest
        ]
        hidden = len(groups) - len(failures)
        return {
            "failures": failures,
            "grouped": sampled and f"{FAILURE_SAMPLE:,}",
            "ungrouped": hidden,
        }

    def _actions(self) -> list[dict[str, Any]]:
        models = [each for each in (DelayedCall, Schedule) if self._links.to(each, "changelist")]
        return [
            {
                "when": time_tag(clock.to_datetime(clock.instant(entry.action_time))),
                "user": entry.user,
                "text": entry.get_change_message(),
                "subject": entry.object_id and entry.object_repr.partition("[")[0],
                "url": entry.object_id
                and self._links.to(entry.content_type.model_class(), "change", entry.object_id),  # type: ignore[union-attr]
            }
            for entry in history.latest(models, MAX_ACTIONS)
        ]


def _message(reason: str | None, error: str | None) -> str:
    return (reason or "").removeprefix(error or "").removeprefix(": ")


def _format_count(count: int, more: bool) -> str:
    return f"{count:,}{'+' * more}"


def _duration(microseconds: int) -> str:
    return duration(clock.to_timedelta(microseconds))


def _tick(moment: datetime, form: str, place: int, step: int) -> str:
    return timezone.localtime(moment).strftime(form) if place % step == step // 2 else ""
