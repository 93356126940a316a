"""The list of schedules, the page of one, and its form."""

from itertools import islice
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern

from cadence_app.admin import display, filters, history, operations, privacy, query_plans
from cadence_app.admin.base import CadenceAdmin
from cadence_app.admin.display import duration, link, time_tag, timestamp
from cadence_app.admin.forms import ScheduleForm
from cadence_app.core.errors import InvalidCall
from cadence_app.models import DelayedCall, Schedule, ScheduleState
from cadence_app.schedules import edit

UPCOMING_SHOWN, LATEST_SHOWN = 5, 10


@admin.register(Schedule)
class ScheduleAdmin(CadenceAdmin):
    noun, created_field = "schedule", "created_at"
    operations = operations.SCHEDULE_OPERATIONS
    query_plan = staticmethod(query_plans.for_schedules)
    list_display = table_columns = (
        "task",
        "badge",
        "recurrence",
        "next_occurrence",
        "key_or_owner",
    )
    deferred_fields = ("payload", "options", "reason")
    list_filter = (
        *(filters.DatabaseFilter, filters.ScheduleStateFilter),
        *(filters.SourceFilter, filters.TaskFilter),
    )

    @admin.display(description="when")
    def recurrence(self, schedule: Schedule) -> str:
        return display.recurrence(schedule)

    @admin.display(description="next")
    def next_occurrence(self, schedule: Schedule) -> str | None:
        active = schedule.state == ScheduleState.ACTIVE
        return time_tag(next(schedule.occurrences(), None)) if active else None

    def buttons(self, request: HttpRequest, row: Any, back: str = "") -> list[dict[str, Any]]:
        buttons = super().buttons(request, row, back)
        if self.has_verb_permission(request, "edit") and not edit.why_not_editable(row):
            url = self.links(request, row._state.db).to(Schedule, "edit", row.pk, next=back)
            buttons.insert(0, {"label": "Edit", "url": url})
        return buttons

    def detail_context(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        inspect, links = self.has_verb_permission(request, "inspect"), self.links(request)
        refusal = (row.reason or "").startswith("Refused")
        context = {
            "reason": "Its task refused a call." if refusal and not inspect else row.reason,
            "upcoming": [] if row.state == ScheduleState.ENDED else _upcoming(row),
            "facts": [(name, value) for name, value in _facts(row, links) if value is not None],
            "inspect": inspect,
            "sections": privacy.arguments(row) if inspect else [],
        }
        if url := links.to(DelayedCall, "changelist", q=row.key or row.owner, schedule=row.pk):
            calls: Any = self.admin_site.get_model_admin(DelayedCall)
            latest = calls.get_queryset(request) & row.calls()
            table = calls.table(request, latest.order_by("-pk")[:LATEST_SHOWN])
            context |= {"calls_url": url, "table": table}
        return context

    def get_urls(self) -> list[URLPattern]:
        return [
            self.admin_path("<str:object_id>/edit/", self.edit_view, "edit"),
            *super().get_urls(),
        ]

    def edit_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        if not self.has_verb_permission(request, "edit"):
            raise PermissionDenied
        if (schedule := self.get_row(request, object_id)) is None:
            return self.redirect_missing(request)
        back = self.return_url(request, schedule)
        if reason := edit.why_not_editable(schedule):
            self.message_user(request, reason, "warning")
            return HttpResponseRedirect(back)
        form = ScheduleForm(schedule, request.POST if request.method == "POST" else None)
        shown = None if form.is_bound else schedule
        try:
            if form.is_valid() and "preview" in request.POST:
                shown = edit.preview(schedule, **form.terms())
            elif form.is_valid():
                self._save(request, schedule, form)
                return HttpResponseRedirect(back)
        except InvalidCall as error:
            form.add_error(None, str(error))
        context = {"title": f"Edit {schedule}", "form": form, "back": back, "shown": shown}
        return self.render_page(request, "edit", context | {"upcoming": shown and _upcoming(shown)})

    def _save(self, request: HttpRequest, schedule: Schedule, form: ScheduleForm) -> None:
        if not edit.edit(schedule, form.cleaned_data["seen"], **form.terms()):
            self.message_user(request, "Those are its values already.", "info")
            return
        before = _terms(schedule)
        schedule.refresh_from_db()
        changes = "; ".join(
            f"{name.lower()} from {before[name]} to {value}"
            for name, value in _terms(schedule).items()
            if value != before[name]
        )
        history.record_each(request, [schedule], text := f"Changed {changes or 'its terms'}.")
        self.message_user(request, text, "success")


def _upcoming(schedule: Schedule) -> list[str | None]:
    return list(map(time_tag, islice(schedule.occurrences(), UPCOMING_SHOWN)))


def _terms(schedule: Schedule) -> dict[str, str]:
    overdue = "any" if schedule.overdue is None else duration(schedule.overdue)
    cron = schedule.cron and f"{schedule.cron} in {schedule.zone}"
    return {
        "Timing": cron or display.recurrence(schedule),
        "Missed": schedule.missed,
        "Overlap": schedule.overlap,
        "Allowed lateness": overdue if schedule.overdue_given else "as the policies imply",
        "End": timestamp(schedule.expires_at) if schedule.expires_at else "never",
    }


def _facts(schedule: Schedule, links: Any) -> list[tuple[str, Any]]:
    return [
        ("Key", schedule.key),
        ("Owner", link(links.owner(schedule.owner), schedule.owner)),
        ("Name", schedule.name),
        ("Source", "declared in code, and changed there" if schedule.declared else "stored"),
        *_terms(schedule).items(),
        ("Queue", schedule.queue),
        ("Partition", schedule.partition),
        ("Region", schedule.region),
        ("Attempts", f"{schedule.max_attempts:,} for each occurrence"),
        ("Created", time_tag(schedule.created_at)),
        ("Ended", time_tag(schedule.ended_at)),
    ]
