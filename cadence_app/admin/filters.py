"""Filters whose choices cost the same however many rows there are.

A filter only returns a condition. The list's query plan applies it where an index can serve it.
"""

from typing import Any, NamedTuple
from uuid import UUID

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.db.models import Q
from django.http import HttpRequest

from cadence_app.admin import display, privacy, query_plans
from cadence_app.admin.paging import Rows
from cadence_app.core import clock
from cadence_app.models import ScheduleState, State
from cadence_app.storage import databases, transitions

HOUR = 3600 * clock.SECOND
DAY = 24 * HOUR
#: This hidden field holds the time at which a confirmation was shown.
AS_OF = "as_of"


def as_of(request: HttpRequest) -> int:
    """Return when the confirmation was shown, so that "next hour" means what the user saw."""
    given = request.POST.get(AS_OF, "")
    return min(int(given), clock.now()) if given.isdecimal() and len(given) < 19 else clock.now()


class Filter(admin.SimpleListFilter):
    """A filter that also accepts a value from the URL that is not among its choices."""

    parameter_name: str

    def offered(self, rows: Rows) -> dict[str, str]:
        return {}

    def label(self, value: str) -> str:
        return value

    def condition_for(self, value: str) -> Q:
        """Return the condition for a value. Raise `ValueError` if the value is malformed."""
        return Q(**{self.parameter_name: value})

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        self.request = request
        choices, chosen = self.offered(model_admin.get_queryset(request)), self.value()
        if chosen and chosen not in choices:
            self.condition()  # This rejects a malformed value before it is labelled.
            choices[chosen] = self.label(chosen)
        return list(choices.items())

    def condition(self) -> Q:
        try:
            if "\0" in (value := str(self.value())):  # PostgreSQL raises an error for a NUL.
                raise ValueError
            return self.condition_for(value)
        except ValueError, OverflowError:
            raise IncorrectLookupParameters from None

    def description(self) -> str:
        return f"{self.title}: {dict(self.lookup_choices)[str(self.value())]}"

    def queryset(self, request: HttpRequest, queryset: Rows) -> Rows:
        return queryset


class StateFilter(Filter):
    title = parameter_name = "state"
    states = State.values

    def offered(self, rows: Rows) -> dict[str, str]:
        return {state: state for state in self.states}


class ScheduleStateFilter(StateFilter):
    states = ScheduleState.values


class SampledFilter(Filter):
    """Offers the values found in the newest rows."""

    sample = 2000

    def offered(self, rows: Rows) -> dict[str, str]:
        newest = rows.order_by("-pk").values_list(self.parameter_name, flat=True)[: self.sample]
        return {value: value for value in sorted(set(newest))}


class TaskFilter(SampledFilter):
    title = parameter_name = "task"


class QueueFilter(SampledFilter):
    title = parameter_name = "queue"


class RegionFilter(Filter):
    title = parameter_name = "region"

    def offered(self, rows: Rows) -> dict[str, str]:
        return {str(rank): str(rank) for rank in query_plans.region_ranks(rows.db)}

    def condition_for(self, value: str) -> Q:
        if not 0 <= int(value) < 2**15:
            raise ValueError
        return Q(region=int(value))


class DueRange(NamedTuple):
    start: int
    end: int
    #: Unless a state is chosen, the range takes only calls that may yet start.
    waiting: bool


class DueFilter(Filter):
    """Takes a named range, or two instants, as in `1798761600000000..1798765200000000`."""

    title, parameter_name = "due time", "due"
    #: Each range has a label, and a start and an end that count from now.
    ranges = {
        "late": ("Late and still waiting", None, 0),
        "next-hour": ("Next hour", 0, HOUR),
        "next-day": ("Next 24 hours", 0, DAY),
        "next-week": ("Next 7 days", 0, 7 * DAY),
        "later": ("Later", 7 * DAY, None),
        "past-hour": ("Past hour", -HOUR, 0),
        "past-day": ("Past 24 hours", -DAY, 0),
        "past-week": ("Past 7 days", -7 * DAY, 0),
    }

    def offered(self, rows: Rows) -> dict[str, str]:
        return {name: label for name, (label, *_) in self.ranges.items()}

    def label(self, value: str) -> str:
        return " to ".join(
            display.timestamp(clock.to_datetime(end)) for end in self.due_range()[:2]
        )

    def due_range(self) -> DueRange:
        value, now = str(self.value()), as_of(self.request)
        if value not in self.ranges:
            first, last = map(int, value.split(".."))
            if not clock.EARLIEST <= first <= last <= clock.LATEST:
                raise ValueError
            return DueRange(first, last, waiting=False)
        _, start, end = self.ranges[value]
        return DueRange(
            clock.EARLIEST if start is None else now + start + 1,
            clock.LATEST + 1 if end is None else now + end + 1,
            waiting=not value.startswith("past"),
        )

    def condition_for(self, value: str) -> Q:
        start, end, waiting = self.due_range()
        waiting = value == "late" or (waiting and not self.request.GET.get("state"))
        return Q(due_at__gte=start, due_at__lt=end) & (transitions.IS_WAITING if waiting else Q())


class ErrorFilter(Filter):
    title = parameter_name = "error"

    def condition_for(self, value: str) -> Q:
        return privacy.has_error(value)


class ScheduleFilter(Filter):
    title = parameter_name = "schedule"

    def condition_for(self, value: str) -> Q:
        return Q(schedule_id=UUID(value))


class SourceFilter(Filter):
    title = parameter_name = "source"

    def offered(self, rows: Rows) -> dict[str, str]:
        return {"code": "Declared in code", "stored": "Stored"}

    def condition_for(self, value: str) -> Q:
        return Q(declared_at__isnull=bool(["code", "stored"].index(value)))


class DatabaseFilter(admin.SimpleListFilter):
    """Offers the databases, if calls are in several. `database_alias` applies the choice."""

    title = parameter_name = "database"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        self.alias, aliases = model_admin.database_alias(request), databases.aliases()
        return [(alias, alias) for alias in aliases] if len(aliases) > 1 else []

    def choices(self, changelist: Any) -> Any:
        for alias, _ in self.lookup_choices:
            address = changelist.get_query_string({self.parameter_name: alias})
            yield {"selected": alias == self.alias, "query_string": address, "display": alias}

    def queryset(self, request: HttpRequest, queryset: Rows) -> Rows:
        return queryset
