"""Asks the user to confirm an operation, applies it, and reports the result."""

from typing import TYPE_CHECKING, Any
from uuid import UUID

from django.contrib import messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse

from cadence_app.admin import display, history
from cadence_app.admin.filters import AS_OF, as_of
from cadence_app.admin.operations import Operation
from cadence_app.admin.paging import Rows

if TYPE_CHECKING:  # That module imports this one.
    from cadence_app.admin.base import CadenceAdmin

#: A selection of up to this many rows is listed in the confirmation, and logged row by row.
MAX_LISTED = 200
#: The confirmation of a larger selection shows only this many rows.
EXAMPLE_ROWS = 10
#: This hidden field holds each call's id, and how often its key had been armed when it was shown.
ARMINGS = "armings"


class OperationHandler:
    """Handles one request. It returns the confirmation page, or None once the operation is done."""

    def __init__(
        self, admin: CadenceAdmin, request: HttpRequest, operation: Operation, back: str
    ) -> None:
        self._admin, self._request, self._operation, self._back = admin, request, operation, back
        confirmed = "confirmed" in request.POST
        self._form = operation.form(request.POST if confirmed else None)

    def on_selection(self, matching: Rows) -> HttpResponse | None:
        post = self._request.POST
        if post.get("select_across") in ("1", "True"):
            return self._on_all(matching)
        # The user saw these rows, so they are used even if they no longer match the list's filter.
        return self.on_ids([UUID(text) for text in post.getlist(ACTION_CHECKBOX_NAME)])

    def on_ids(self, ids: list[UUID]) -> HttpResponse | None:
        operation, all_rows = self._operation, self._admin.get_queryset(self._request)
        # Only one call under a key can be replayed, so the newest goes first.
        rows = list(all_rows.filter(pk__in=ids).order_by(f"-{self._admin.created_field}", "-pk"))
        seen = self._armings(rows)
        unchanged = [row for row in rows if row.pk not in seen or row.armings == seen[row.pk]]
        chosen = all_rows.filter(pk__in=[row.pk for row in unchanged])
        too_late_reason = operation.too_late_reason
        if len(unchanged) < len(rows):
            too_late_reason += "; or armed again under its key"
        if not self._form.is_valid():
            count = operation.count(chosen)
            return self._confirmation(
                rows, chosen, count, ids=ids, armings=seen, too_late_reason=too_late_reason
            )
        values, changed = self._form.cleaned_data, []
        try:
            # Rows are changed one by one, because the history must say which of them changed.
            for row in unchanged:
                as_shown = {ARMINGS: seen[row.pk]} if row.pk in seen else {}
                if operation.apply(all_rows.filter(pk=row.pk, **as_shown), values):
                    changed.append(row)
        finally:
            history.record_each(self._request, changed, f"{operation.describe('', values)}.")
        halted = list(self._running(chosen, halted=True))
        history.record_each(self._request, halted, "Cancelled while running: no retry.")
        warnings = operation.warnings(all_rows.filter(pk__in=[row.pk for row in changed]), values)
        self._report(len(changed), len(set(ids)), too_late_reason, len(halted), warnings)
        return None

    def _armings(self, rows: list[Any]) -> dict[UUID, int]:
        """Return each call's count of armings, as the confirmation first showed it.

        A call that replaces another under its key keeps the id, so only this count shows it.
        """
        try:
            pairs = (text.split(":") for text in self._request.POST.getlist(ARMINGS))
            shown = {UUID(pk): int(count) for pk, count in pairs}
        except ValueError:
            raise BadRequest("The confirmation is garbled.") from None
        return {row.pk: shown.get(row.pk, row.armings) for row in rows if hasattr(row, ARMINGS)}

    def _running(self, rows: Rows, halted: bool) -> Rows:
        states = self._operation.halts
        return rows.filter(state__in=states, halted=halted) if states else rows.none()

    def _on_all(self, matching: Rows) -> HttpResponse | None:
        request, operation, shown = self._request, self._operation, as_of(self._request)
        rows = matching.filter(operation.eligible(shown))
        selection = self._admin.get_changelist_instance(request).description()  # type: ignore[attr-defined]
        if not self._form.is_valid():
            if len(some := list(rows[: MAX_LISTED + 1])) <= MAX_LISTED:
                return self.on_ids([row.pk for row in some])
            count = operation.count(rows)
            hidden = {"select_across": 1, AS_OF: shown, "counted": count}
            return self._confirmation(
                some[:EXAMPLE_ROWS],
                rows,
                count,
                ids=[some[0].pk],
                hidden=hidden,
                selection=selection,
            )
        counted = request.POST.get("counted", "")
        if not counted.isdecimal() or len(counted) > 18:
            raise BadRequest("The confirmation lacks its count.")
        # The warnings come first, because the change may take the rows out of the filter.
        warnings = operation.warnings(rows, self._form.cleaned_data)
        changed = operation.apply(rows, self._form.cleaned_data)
        halted = self._running(rows, halted=True).count()
        too_late_reason = f"{operation.too_late_reason}; or no longer a match"
        text = self._report(changed, int(counted), too_late_reason, halted, warnings)
        title = operation.past_tense.format(self._count_rows(changed))
        history.record_all(request, self._admin.model, title, f"{text} Selected by {selection}.")
        return None

    def _confirmation(self, rows: list[Any], chosen: Rows, count: int, **more: Any) -> HttpResponse:
        operation, running = self._operation, self._running(chosen, halted=False).count()
        context = {
            "title": f"{operation.prompt.format(self._count_rows(count))}?",
            "operation": operation,
            "form": self._form,
            "count": f"{count:,}",
            "running": running and f"{running:,}",
            "possible": bool(count or running),
            "too_late": 0 if "selection" in more else len(rows) - count,
            "table": self._admin.table(self._request, rows, actions=False),
            "back": self._back,
        }
        return self._admin.render_page(self._request, "confirm", context | more)

    def _report(
        self, changed: int, expected: int, why: str, halted: int, warnings: list[str]
    ) -> str:
        result = self._operation.describe(self._count_rows(changed), self._form.cleaned_data)
        sentences = [f"{result}.", *warnings]
        if (late := expected - changed) > 0:
            sentences.append(f"Too late for {late:,}: {why}.")
        if halted:
            sentences.append(f"{halted:,} running will not be retried.")
        level = messages.SUCCESS if changed and len(sentences) == 1 else messages.WARNING
        self._admin.message_user(self._request, text := " ".join(sentences), level)
        return text

    def _count_rows(self, count: int) -> str:
        return display.pluralize(count, self._admin.noun)
