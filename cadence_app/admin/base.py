"""The pages that calls and schedules share: the list, the detail page and the confirmation."""

from collections.abc import Callable
from functools import wraps
from typing import Any
from uuid import UUID

import django
from django.contrib import admin
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.contrib.admin.utils import label_for_field, lookup_field
from django.core.exceptions import BadRequest, PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.utils import timezone
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.csrf import csrf_protect

from cadence_app import health
from cadence_app.admin import display
from cadence_app.admin.access import ReadOnlyAdmin
from cadence_app.admin.changelist import PlannedChangeList
from cadence_app.admin.links import Links
from cadence_app.admin.operation_handler import OperationHandler
from cadence_app.admin.operations import Operation
from cadence_app.admin.paging import CappedPaginator, Rows
from cadence_app.models import DelayedCall, Schedule


class CadenceAdmin(ReadOnlyAdmin):
    #: Messages call a row by this word, and the detail page's template is named after it.
    noun: str
    #: This field holds the time at which a row was created.
    created_field: str
    operations: tuple[Operation, ...]
    #: Inlines, confirmations and other small tables show these columns.
    table_columns: tuple[str, ...]

    change_list_template = "cadence/list.html"
    list_per_page = 50
    # Any other order, a full count or a facet would read the whole table.
    ordering = ("-id",)
    sortable_by = ()
    paginator = CappedPaginator
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER

    # Columns.

    @admin.display(description="state")
    def badge(self, row: Any) -> str:
        return display.badge(row.state)

    @admin.display(description="key or owner")
    def key_or_owner(self, row: Any) -> str | None:
        return display.key_or_owner(row)

    def table(self, request: HttpRequest, rows: Any, actions: bool = True) -> dict[str, Any]:
        """Return the context of `table.html`."""
        lines = []
        for row in rows:
            cells = [(name, lookup_field(name, row, self)[2]) for name in self.table_columns]
            url = self.links(request, row._state.db).to(self.model, "change", row.pk)
            cells[0] = (cells[0][0], display.link(url, cells[0][1]))
            back = request.get_full_path()
            lines.append((cells, self.buttons(request, row, back) if actions else []))
        headings = [label_for_field(name, self.model, self) for name in self.table_columns]
        return {"headings": headings, "lines": lines, "actions": any(line[1] for line in lines)}

    # Pages.

    def links(self, request: HttpRequest, alias: str | None = None) -> Links:
        return Links(self.admin_site, request, alias or self.database_alias(request))

    def buttons(self, request: HttpRequest, row: Any, back: str = "") -> list[dict[str, Any]]:
        links = self.links(request, row._state.db)
        return [
            {
                "label": each.label,
                "url": links.to(self.model, "act", row.pk, each.name, next=back),
                "destructive": each.destructive,
            }
            for each in self.allowed_operations(request)
            if each.is_offered(row)
        ]

    def navigation_context(self, request: HttpRequest) -> dict[str, Any]:
        """Return the context of the tabs and breadcrumbs, which every page has."""
        links = self.links(request)
        tabs = {
            "Overview": links.to(DelayedCall, "overview"),
            "Calls": links.to(DelayedCall, "changelist"),
            "Schedules": links.to(Schedule, "changelist"),
        }
        return {
            "tabs": {name: url for name, url in tabs.items() if url},
            "tab": f"{self.noun.title()}s",
            "list_url": links.to(self.model, "changelist"),
            "zone": display.viewers_zone(request),
            "breadcrumbs_are_list": django.VERSION >= (6, 1),
        }

    def render_page(self, request: HttpRequest, name: str, context: dict[str, Any]) -> HttpResponse:
        request.current_app = self.admin_site.name
        shared = (
            self.admin_site.each_context(request)
            | self.navigation_context(request)
            | {"opts": self.opts}
        )
        return TemplateResponse(request, f"cadence/{name}.html", shared | context)

    def admin_path(self, route: str, view: Callable[..., HttpResponse], name: str) -> URLPattern:
        """Route to a view that needs a staff login and runs in the viewer's time zone."""

        @wraps(view)
        def in_zone(request: HttpRequest, **arguments: Any) -> HttpResponse:
            with timezone.override(display.viewers_zone(request)):
                return view(request, **arguments)

        name = f"{self.opts.app_label}_{self.opts.model_name}_{name}"
        return path(route, self.admin_site.admin_view(csrf_protect(in_zone)), name=name)

    def get_urls(self) -> list[URLPattern]:
        route = "<str:object_id>/do/<slug:name>/"
        return [self.admin_path(route, self.operation_view, "act"), *super().get_urls()]

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[PlannedChangeList]:
        return PlannedChangeList

    def changelist_view(
        self, request: HttpRequest, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        try:
            for text in request.POST.getlist(ACTION_CHECKBOX_NAME):
                UUID(text)
        except ValueError:
            raise BadRequest("Something other than an id is selected.") from None
        # The template calls `problems`, so an action that only redirects does not pay for it.
        context = self.navigation_context(request) | {
            "problems": health.problems,
            "noun": self.noun,
        }
        context["title"] = self.opts.verbose_name_plural.capitalize()  # type: ignore[union-attr]
        with timezone.override(display.viewers_zone(request)):
            return super().changelist_view(request, context | (extra_context or {}))

    def change_view(
        self,
        request: HttpRequest,
        object_id: str,
        form_url: str = "",
        extra_context: dict[str, Any] | None = None,
    ) -> HttpResponse:
        if request.method == "POST":
            raise PermissionDenied
        if (row := self.get_row(request, object_id)) is None:
            return self.redirect_missing(request)
        with timezone.override(display.viewers_zone(request)):
            context = self.detail_context(request, row) | {
                "original": row,
                "title": row.task,
                "badge": display.badge(row.state),
                "buttons": self.buttons(request, row),
                "history_url": self.links(request).to(self.model, "history", row.pk),
            }
        return self.render_page(request, self.noun, context | (extra_context or {}))

    def detail_context(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        """Return the context that is particular to this model's detail page."""
        raise NotImplementedError

    def redirect_missing(self, request: HttpRequest) -> HttpResponse:
        text = f"No {self.noun} has that id. One that is finished is pruned in time."
        self.message_user(request, text, "warning")
        return HttpResponseRedirect(str(self.links(request).to(self.model, "changelist")))

    # Operations.

    def allowed_operations(self, request: HttpRequest) -> list[Operation]:
        return [each for each in self.operations if self.has_verb_permission(request, each.name)]

    def get_actions(self, request: HttpRequest, action_location: Any = None) -> dict[str, Any]:
        # Django 6.0 takes no location. In 6.1, `get_action` is None for any but the list's.
        location = {"action_location": action_location} if action_location else {}
        actions = super().get_actions(request, **location)
        if self.actions is None or "_popup" in request.GET:
            return actions
        ours = {
            each.name: action
            for each in self.allowed_operations(request)
            if (action := self.get_action(_as_action(each, self.noun), **location))
        }
        return ours | actions

    def operation_view(self, request: HttpRequest, object_id: str, name: str) -> HttpResponse:
        operation = next(
            (each for each in self.allowed_operations(request) if each.name == name), None
        )
        if operation is None:
            raise PermissionDenied
        if (row := self.get_row(request, object_id)) is None:
            return self.redirect_missing(request)
        back = self.return_url(request, row)
        confirmation = OperationHandler(self, request, operation, back).on_ids([row.pk])
        return confirmation or HttpResponseRedirect(back)

    def return_url(self, request: HttpRequest, row: Any) -> str:
        given = request.GET.get("next", "")
        if given.startswith("/") and url_has_allowed_host_and_scheme(given, None):
            return given
        return str(self.links(request).to(self.model, "change", row.pk))


def _as_action(operation: Operation, noun: str) -> Callable[..., HttpResponse | None]:
    @admin.action(description=operation.prompt.format(f"selected {noun}s"))
    def action(model_admin: CadenceAdmin, request: HttpRequest, rows: Rows) -> HttpResponse | None:
        return OperationHandler(
            model_admin, request, operation, request.get_full_path()
        ).on_selection(rows)

    action.__name__ = operation.name  # Django names an action after its function.
    return action
