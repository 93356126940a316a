"""Filters whose choices cost the same however many rows there are.

Each gives a condition, and leaves it to the list to apply that where an index can serve it.
"""

from typing import Any, NamedTuple
from uuid import UUID

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.db.models import Q
from django.http import HttpRequest

from cadence_app.admin import display, plans, privacy
from cadence_app.admin.paging import Rows
from cadence_app.core import clock
from cadence_app.models import ScheduleState, State
from cadence_app.storage import databases, transitions

HOUR = 3600 * clock.SECOND
DAY = 24 * HOUR
#: In a confirmation: when it was shown.
AS_OF = "as_of"


def as_of(request: HttpRequest) -> int:
    given = request.POST.get(AS_OF, "")
    return min(int(given), clock.now()) if given.isdecimal() and len(given) < 19 else clock.now()


class Filter(admin.SimpleListFilter):
    """The address can name a value that is not offered."""

    parameter_name: str

    def offered(self, rows: Rows) -> dict[str, str]:
        return {}

    def label(self, value: str) -> str:
        return value

    def matching(self, value: str) -> Q:
        """May raise `ValueError`."""
        return Q(**{self.parameter_name: value})

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        self.request = request
        choices, chosen = self.offered(model_admin.get_queryset(request)), self.value()
        if chosen and chosen not in choices:
            self.condition()
            choices[chosen] = self.label(chosen)
        return list(choices.items())

    def condition(self) -> Q:
        try:
            if "\0" in (value := str(self.value())):  # PostgreSQL would raise.
                raise ValueError
            return self.matching(value)
        except ValueError, OverflowError:
            raise IncorrectLookupParameters from None

    def described(self) -> str:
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
        return {str(rank): str(rank) for rank in plans.ranks(rows.db)}

    def matching(self, value: str) -> Q:
        if not 0 <= int(value) < 2**15:
            raise ValueError
        return Q(region=int(value))


class Stretch(NamedTuple):
    start: int
    end: int
    #: Unless a state is chosen, only calls that may yet start are meant.
    waiting: bool


class DueFilter(Filter):
    """Also takes two instants, as in `1798761600000000..1798765200000000`."""

    title, parameter_name = "due time", "due"
    #: Each with its label, and its ends from now.
    stretches = {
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
        return {name: stretch[0] for name, stretch in self.stretches.items()}

    def label(self, value: str) -> str:
        return " to ".join(display.stamp(clock.to_datetime(end)) for end in self.stretch()[:2])

    def stretch(self) -> Stretch:
        value, now = str(self.value()), as_of(self.request)
        if value not in self.stretches:
            first, last = map(int, value.split(".."))
            if not clock.EARLIEST <= first <= last <= clock.LATEST:
                raise ValueError
            return Stretch(first, last, waiting=False)
        _, start, end = self.stretches[value]
        return Stretch(
            clock.EARLIEST if start is None else now + start + 1,
            clock.LATEST + 1 if end is None else now + end + 1,
            waiting=not value.startswith("past"),
        )

    def matching(self, value: str) -> Q:
        start, end, waiting = self.stretch()
        waiting = value == "late" or (waiting and not self.request.GET.get("state"))
        return Q(due_at__gte=start, due_at__lt=end) & (transitions.IS_WAITING if waiting else Q())


class ErrorFilter(Filter):
    title = parameter_name = "error"

    def matching(self, value: str) -> Q:
        return privacy.has_error(value)


class ScheduleFilter(Filter):
    title = parameter_name = "schedule"

    def matching(self, value: str) -> Q:
        return Q(schedule_id=UUID(value))


class SourceFilter(Filter):
    title = parameter_name = "source"

    def offered(self, rows: Rows) -> dict[str, str]:
        return {"code": "Declared in code", "stored": "Stored"}

    def matching(self, value: str) -> Q:
        return Q(declared_at__isnull=bool(["code", "stored"].index(value)))


class DatabaseFilter(admin.SimpleListFilter):
    """Shown if calls are kept in several. The model's admin acts on it, on every page."""

    title = parameter_name = "database"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        self.alias, aliases = model_admin.database(request), databases.aliases()
        return [(alias, alias) for alias in aliases] if len(aliases) > 1 else []

    def choices(self, changelist: Any) -> Any:
        for alias, _ in self.lookup_choices:
            address = changelist.get_query_string({self.parameter_name: alias})
            yield {"selected": alias == self.alias, "query_string": address, "display": alias}

    def queryset(self, request: HttpRequest, queryset: Rows) -> Rows:
        return queryset
