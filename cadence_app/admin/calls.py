"""The list of calls, the page of one, and the overview."""

import json
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.html import format_html

from cadence_app import health
from cadence_app.admin import call_timeline, filters, operations, privacy, query_plans
from cadence_app.admin.base import CadenceAdmin
from cadence_app.admin.display import badge, code, duration, link, relative_time, time_tag
from cadence_app.admin.links import Links
from cadence_app.admin.overview import Overview
from cadence_app.models import DelayedCall, Schedule
from cadence_app.models.states import WAITING_STATES


@admin.register(DelayedCall)
class DelayedCallAdmin(CadenceAdmin):
    noun, created_field = "call", "armed_at"
    operations = operations.CALL_OPERATIONS
    query_plan = staticmethod(query_plans.for_calls)
    list_display = ("task", "badge", "due", "key_or_owner", "queue")
    table_columns = ("task", "badge", "due", "key_or_owner")
    deferred_fields = ("payload", "options", "context", "reason", "history", "traceback", "trail")
    list_filter = (
        *(filters.DatabaseFilter, filters.StateFilter, filters.DueFilter, filters.TaskFilter),
        *(filters.QueueFilter, filters.RegionFilter, filters.ErrorFilter, filters.ScheduleFilter),
    )

    @admin.display(description="state")
    def badge(self, row: Any) -> str:
        notes = (
            [f"attempt {row.attempt + 1}"] if row.attempt and row.state in WAITING_STATES else []
        )
        notes += ["late"] if call_timeline.is_late(row) else []
        notes += [relative_time(row.finished_at)] if row.finished_at else []
        return format_html("{} <small>{}</small>", badge(row.state), ", ".join(notes))

    def due(self, call: DelayedCall) -> str | None:
        return time_tag(call.due_at)

    def get_urls(self) -> list[URLPattern]:
        return [self.admin_path("overview/", self.overview_view, "overview"), *super().get_urls()]

    def overview_view(self, request: HttpRequest) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        overview = Overview(
            self.get_queryset(request),
            self.links(request),
            inspect=self.has_verb_permission(request, "inspect"),
            exact="exact" in request.GET,
        )
        context = {"title": "Overview", "tab": "Overview", **overview.context()}
        return self.render_page(request, "overview", context)

    def detail_context(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        inspect, links = self.has_verb_permission(request, "inspect"), self.links(request)
        return {
            "summary": call_timeline.summary(row),
            "reason": privacy.reason(row, inspect),
            "problems": health.problems(row._state.db) if call_timeline.is_late(row) else [],
            "events": call_timeline.events(row, inspect),
            "facts": [(name, value) for name, value in _facts(row, links) if value is not None],
            "inspect": inspect,
            "sections": privacy.arguments(row) if inspect else [],
            "traceback": row.traceback if inspect else None,
        }


def _facts(call: DelayedCall, links: Links) -> list[tuple[str, Any]]:
    def filtered_list(text: str | None, **query: Any) -> Any:
        return link(text and links.to(DelayedCall, "changelist", **query), text)

    remote = " (in another service)" * call.remote
    return [
        ("Id", code(str(call.id))),
        ("Task", filtered_list(call.task + remote, task=call.task)),
        ("Key", filtered_list(call.key, q=call.key)),
        ("Owner", link(links.owner(call.owner), call.owner)),
        ("Name", call.name),
        ("Armed by", _origin(call, links)),
        ("Occurrence", time_tag(call.occurs_at)),
        ("Chain", call.trail and " > ".join([*json.loads(call.trail), call.task])),
        ("Queue", filtered_list(call.queue, queue=call.queue)),
        ("Partition", call.partition),
        ("Region", call.region),
        ("Allowed lateness", "any" if call.overdue is None else duration(call.overdue)),
        ("Longest wait", call.max_wait and duration(call.max_wait)),
        ("Expires", time_tag(call.expires_at)),
        (
            "Attempts",
            f"{call.attempt:,} started; {call.failures:,} failed, of {call.max_attempts:,}",
        ),
        ("First backoff", duration(call.backoff)),
    ]


def _origin(call: DelayedCall, links: Links) -> Any:
    model: Any = Schedule if call.schedule_id else DelayedCall
    if (pk := call.schedule_id or call.parent_id) is None:
        return None
    noun = "schedule" if call.schedule_id else "call"
    task = model.objects.using(call._state.db).filter(pk=pk).values_list("task", flat=True).first()
    if task is None:
        return f"the {noun} {pk}, which is not kept here"
    return link(links.to(model, "change", pk), f"a {noun} of {task}")
