"""Filters whose choices cost the same however many calls there are."""

from typing import Any

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.db.models import QuerySet
from django.http import HttpRequest

from cadence_app.models import DelayedCall, State

Calls = QuerySet[DelayedCall]
LIVE = (State.PENDING, State.SENT, State.RUNNING)


class ColumnFilter(admin.SimpleListFilter):
    """Offers the values found in the newest calls. The address can name any other."""

    parameter_name: str
    sample = 2000

    def offered(self, calls: Calls) -> list[str]:
        newest = calls.order_by("-pk").values_list(self.parameter_name, flat=True)[: self.sample]
        return sorted(set(newest))

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        values, chosen = self.offered(model_admin.get_queryset(request)), self.value()
        if chosen and chosen not in values:
            values.append(chosen)
        return [(value, value) for value in values]

    def queryset(self, request: HttpRequest, queryset: Calls) -> Calls:
        if not (chosen := self.value()):
            return queryset
        if "\0" in chosen:  # PostgreSQL would raise.
            raise IncorrectLookupParameters
        return queryset.filter(**{self.parameter_name: chosen})


class StateFilter(ColumnFilter):
    title = parameter_name = "state"

    def offered(self, calls: Calls) -> list[str]:
        return list(State.values)

    def queryset(self, request: HttpRequest, queryset: Calls) -> Calls:
        calls = super().queryset(request, queryset)
        # True of every live call. Saying so lets the sweep's index skip the finished ones.
        return calls.filter(wake_at__isnull=False) if self.value() in LIVE else calls


class TaskFilter(ColumnFilter):
    title = parameter_name = "task"


class QueueFilter(ColumnFilter):
    title = parameter_name = "queue"
