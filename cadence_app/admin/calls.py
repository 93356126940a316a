"""The list of calls, and the page of one."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any
from uuid import UUID

from django.contrib import admin, messages
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.template.defaultfilters import pluralize
from django.utils import timezone

from cadence_app import health
from cadence_app.admin.filters import Calls, QueueFilter, StateFilter, TaskFilter
from cadence_app.admin.paging import CappedPaginator
from cadence_app.models import DelayedCall

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[DelayedCall]
else:
    ModelAdmin = admin.ModelAdmin


def _moment(column: str) -> Any:
    """The admin's own format leaves out the seconds and the zone."""

    @admin.display(description=column.removesuffix("_at"))
    def show(self: object, call: DelayedCall) -> str | None:
        moment = getattr(call, column)
        return moment and timezone.localtime(moment).strftime("%Y-%m-%d %H:%M:%S %Z")

    return show


@admin.register(DelayedCall)
class DelayedCallAdmin(ModelAdmin):
    list_display = ("task", "state", "due", "owner", "key")
    list_filter = (StateFilter, TaskFilter, QueueFilter)
    search_fields = ("id", "key", "owner")
    search_help_text = "An exact id, key or owner, such as orders.order:17."
    actions = ("cancel",)
    # Arguments often hold personal data, so they are on neither page.
    fields = (
        *("id", "task", "queue", "state", "key", "owner", "name"),
        *("armed", "due", "overdue", "expires", "started", "finished"),
        *("attempt", "max_attempts", "worker", "reason", "traceback"),
    )

    # Ids grow with time, so the primary key gives newest first. Any other order, a full count
    # or a facet would read the whole table.
    ordering = ("-id",)
    sortable_by = ()
    paginator = CappedPaginator
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER

    armed = _moment("armed_at")
    due = _moment("due_at")
    expires = _moment("expires_at")
    started = _moment("started_at")
    finished = _moment("finished_at")

    def get_queryset(self, request: HttpRequest) -> Calls:
        return super().get_queryset(request).defer("payload", "context", "history", "traceback")

    def get_search_results(
        self, request: HttpRequest, queryset: Calls, search_term: str
    ) -> tuple[Calls, bool]:
        if not search_term:
            return queryset, False
        match = Q(key=search_term) | Q(owner=search_term)
        with suppress(ValueError):
            match |= Q(pk=UUID(search_term.strip()))
        return queryset.filter(match), False

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        # Django allows any column, and `?payload__contains=` would spell out the arguments.
        return lookup in ("state", "task", "queue")

    def changelist_view(
        self, request: HttpRequest, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        # Not called here: the template does so, which spares refused requests and actions.
        context = {"problems": health.problems, **(extra_context or {})}
        return super().changelist_view(request, context)

    @admin.action(description="Cancel selected calls", permissions=["cancel"])
    def cancel(self, request: HttpRequest, queryset: Any) -> None:
        if count := queryset.cancel():
            self.message_user(request, f"Cancelled {count} call{pluralize(count)}.", "success")
        else:
            text = "Cancelled 0 calls: none of those selected was waiting."
            self.message_user(request, text, messages.WARNING)

    def has_cancel_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("cadence_app.cancel_delayedcall")

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False
