"""Confirms an operation, carries it out, and tells what came of it."""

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

if TYPE_CHECKING:
    from cadence_app.admin.base import CadenceAdmin

#: Up to so many rows are each named in the confirmation, and in the history.
NAMED = 200
#: Of more, the confirmation shows these few.
EXAMPLES = 10
#: In a confirmation: for each call, its id and how often its key had been armed.
ARMINGS = "armings"


class Act:
    """Each method returns the confirmation, or None once the operation is done."""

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
        # Whether or not they still match the list's filter: these are the ones that were shown.
        return self.on_ids([UUID(text) for text in post.getlist(ACTION_CHECKBOX_NAME)])

    def on_ids(self, ids: list[UUID]) -> HttpResponse | None:
        operation, every = self._operation, self._admin.get_queryset(self._request)
        # Newest first: of calls with one key, only the first to be replayed can be.
        rows = list(every.filter(pk__in=ids).order_by(f"-{self._admin.made_at}", "-pk"))
        seen = self._armings(rows)
        same = [row for row in rows if row.pk not in seen or row.armings == seen[row.pk]]
        chosen = every.filter(pk__in=[row.pk for row in same])
        missed = operation.missed + "; or armed again under its key" * (len(same) < len(rows))
        if not self._form.is_valid():
            count = operation.count(chosen)
            return self._confirmation(rows, chosen, count, ids=ids, armings=seen, missed=missed)
        values, changed = self._form.cleaned_data, []
        try:
            # One by one, as a count would not say which.
            for row in same:
                as_shown = {ARMINGS: seen[row.pk]} if row.pk in seen else {}
                if operation.apply(every.filter(pk=row.pk, **as_shown), values):
                    changed.append(row)
        finally:
            history.record_each(self._request, changed, f"{operation.record('', values)}.")
        halted = list(self._running(chosen, halted=True))
        history.record_each(self._request, halted, "Cancelled while running: no retry.")
        warnings = operation.warnings(every.filter(pk__in=[row.pk for row in changed]), values)
        self._report(len(changed), len(set(ids)), missed, len(halted), warnings)
        return None

    def _armings(self, rows: list[Any]) -> dict[UUID, int]:
        """As they were first shown. A call that replaces another under its key has the same id."""
        try:
            pairs = (text.split(":") for text in self._request.POST.getlist(ARMINGS))
            shown = {UUID(pk): int(count) for pk, count in pairs}
        except ValueError:
            raise BadRequest("The confirmation is garbled.") from None
        return {row.pk: shown.get(row.pk, row.armings) for row in rows if hasattr(row, ARMINGS)}

    def _running(self, rows: Rows, halted: bool) -> Rows:
        states = self._operation.also
        return rows.filter(state__in=states, halted=halted) if states else rows.none()

    def _on_all(self, matching: Rows) -> HttpResponse | None:
        request, operation, shown = self._request, self._operation, as_of(self._request)
        rows = matching.filter(operation.within_reach(shown))
        selection = self._admin.get_changelist_instance(request).described()  # type: ignore[attr-defined]
        if not self._form.is_valid():
            if len(some := list(rows[: NAMED + 1])) <= NAMED:
                return self.on_ids([row.pk for row in some])
            count = operation.count(rows)
            hidden = {"select_across": 1, AS_OF: shown, "counted": count}
            return self._confirmation(
                some[:EXAMPLES], rows, count, ids=[some[0].pk], hidden=hidden, selection=selection
            )
        counted = request.POST.get("counted", "")
        if not counted.isdecimal() or len(counted) > 18:
            raise BadRequest("The confirmation lacks its count.")
        # First, as the change may take them out of the filter.
        warnings = operation.warnings(rows, self._form.cleaned_data)
        changed = operation.apply(rows, self._form.cleaned_data)
        halted = self._running(rows, halted=True).count()
        missed = f"{operation.missed}; or no longer a match"
        text = self._report(changed, int(counted), missed, halted, warnings)
        title = operation.done.format(self._amount(changed))
        history.record_all(request, self._admin.model, title, f"{text} Selected by {selection}.")
        return None

    def _confirmation(self, rows: list[Any], chosen: Rows, count: int, **more: Any) -> HttpResponse:
        operation, running = self._operation, self._running(chosen, halted=False).count()
        context = {
            "title": f"{operation.doing.format(self._amount(count))}?",
            "operation": operation,
            "form": self._form,
            "count": f"{count:,}",
            "running": running and f"{running:,}",
            "possible": bool(count or running),
            "unsuited": 0 if "selection" in more else len(rows) - count,
            "table": self._admin.table(self._request, rows, actions=False),
            "back": self._back,
        }
        return self._admin.page(self._request, "confirm", context | more)

    def _report(
        self, changed: int, expected: int, why: str, halted: int, warnings: list[str]
    ) -> str:
        said = [f"{self._operation.record(self._amount(changed), self._form.cleaned_data)}."]
        said += warnings
        if (late := expected - changed) > 0:
            said.append(f"Too late for {late:,}: {why}.")
        if halted:
            said.append(f"{halted:,} running will not be retried.")
        level = messages.SUCCESS if changed and len(said) == 1 else messages.WARNING
        self._admin.message_user(self._request, text := " ".join(said), level)
        return text

    def _amount(self, count: int) -> str:
        return display.amount(count, self._admin.noun)
