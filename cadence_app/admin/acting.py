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


class Act:
    """Each method returns the confirmation, or None once the operation is done."""

    def __init__(
        self, admin: "CadenceAdmin", request: HttpRequest, operation: Operation, back: str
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
        if not self._form.is_valid():
            return self._confirmation(rows, sum(map(operation.suits, rows)), ids=ids)
        values, changed = self._form.cleaned_data, []
        try:
            # One by one, as a count would not say which.
            for row in rows:
                if operation.apply(every.filter(pk=row.pk), values):
                    changed.append(row)
        finally:
            history.record_each(self._request, changed, f"{operation.record('', values)}.")
        halted = []
        if operation.also and (left := [row.pk for row in rows if row not in changed]):
            halted = list(every.filter(pk__in=left, state__in=operation.also, halted=True))
            history.record_each(self._request, halted, "Cancelled while running: no retry.")
        note = f" {len(halted):,} running will not be retried." if halted else ""
        self._report(len(changed), len(set(ids)), operation.missed, note)
        return None

    def _on_all(self, matching: Rows) -> HttpResponse | None:
        request, operation, shown = self._request, self._operation, as_of(self._request)
        rows = matching.filter(operation.within_reach(shown))
        selection = self._admin.get_changelist_instance(request).described()  # type: ignore[attr-defined]
        if not self._form.is_valid():
            if len(some := list(rows[: NAMED + 1])) <= NAMED:
                return self.on_ids([row.pk for row in some])
            count = rows.filter(state__in=operation.states).count()
            hidden = {"select_across": 1, AS_OF: shown, "counted": count}
            return self._confirmation(
                some[:EXAMPLES], count, ids=[some[0].pk], hidden=hidden, selection=selection
            )
        counted = request.POST.get("counted", "")
        if not counted.isdecimal() or len(counted) > 18:
            raise BadRequest("The confirmation lacks its count.")
        changed = operation.apply(rows, self._form.cleaned_data)
        text = self._report(changed, int(counted), f"{operation.missed}; or no longer a match")
        title = operation.done.format(self._amount(changed))
        history.record_all(request, self._admin.model, title, f"{text} Selected by {selection}.")
        return None

    def _confirmation(self, rows: list[Any], count: int, **more: Any) -> HttpResponse:
        operation = self._operation
        context = {
            "title": f"{operation.doing.format(self._amount(count))}?",
            "operation": operation,
            "form": self._form,
            "count": f"{count:,}",
            "possible": any(map(operation.offered, rows)) or bool(count),
            "unsuited": 0 if "selection" in more else len(rows) - count,
            "table": self._admin.table(self._request, rows, actions=False),
            "back": self._back,
        }
        return self._admin.page(self._request, "confirm", context | more)

    def _report(self, changed: int, expected: int, why: str, note: str = "") -> str:
        text = f"{self._operation.record(self._amount(changed), self._form.cleaned_data)}."
        if (late := expected - changed) > 0:
            text += f" Too late for {late:,}: {why}."
        level = messages.SUCCESS if changed and late <= 0 else messages.WARNING
        self._admin.message_user(self._request, text + note, level)
        return text

    def _amount(self, count: int) -> str:
        return display.amount(count, self._admin.noun)
