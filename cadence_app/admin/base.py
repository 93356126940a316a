"""The pages that calls and schedules share: the list, a row's own, and an operation's."""

from collections.abc import Callable
from functools import wraps
from typing import Any
from uuid import UUID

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
from cadence_app.admin.acting import Act
from cadence_app.admin.links import Links
from cadence_app.admin.listing import Listing
from cadence_app.admin.operations import Operation
from cadence_app.admin.paging import CappedPaginator, Rows
from cadence_app.models import DelayedCall, Schedule


class CadenceAdmin(ReadOnlyAdmin):
    noun: str
    made_at: str
    operations: tuple[Operation, ...]
    #: The columns of a table on any other page than the list.
    brief: tuple[str, ...]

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
    def known_by(self, row: Any) -> str | None:
        return display.known_by(row)

    def table(self, request: HttpRequest, rows: Any, actions: bool = True) -> dict[str, Any]:
        """For `table.html`."""
        lines = []
        for row in rows:
            cells = [(name, lookup_field(name, row, self)[2]) for name in self.brief]
            url = self.links(request, row._state.db).to(self.model, "change", row.pk)
            cells[0] = (cells[0][0], display.link(url, cells[0][1]))
            back = request.get_full_path()
            lines.append((cells, self.buttons(request, row, back) if actions else []))
        headings = [label_for_field(name, self.model, self) for name in self.brief]
        return {"headings": headings, "lines": lines, "actions": any(line[1] for line in lines)}

    # Pages.

    def links(self, request: HttpRequest, alias: str | None = None) -> Links:
        return Links(self.admin_site, request, alias or self.database(request))

    def buttons(self, request: HttpRequest, row: Any, back: str = "") -> list[dict[str, Any]]:
        links = self.links(request, row._state.db)
        return [
            {
                "label": each.label,
                "url": links.to(self.model, "act", row.pk, each.name, next=back),
                "destructive": each.destructive,
            }
            for each in self.allowed(request)
            if each.offered(row)
        ]

    def frame(self, request: HttpRequest) -> dict[str, Any]:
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
        }

    def page(self, request: HttpRequest, name: str, context: dict[str, Any]) -> HttpResponse:
        request.current_app = self.admin_site.name
        shared = self.admin_site.each_context(request) | self.frame(request) | {"opts": self.opts}
        return TemplateResponse(request, f"cadence/{name}.html", shared | context)

    def view(self, route: str, view: Callable[..., HttpResponse], name: str) -> URLPattern:
        @wraps(view)
        def in_zone(request: HttpRequest, **arguments: Any) -> HttpResponse:
            with timezone.override(display.viewers_zone(request)):
                return view(request, **arguments)

        name = f"{self.opts.app_label}_{self.opts.model_name}_{name}"
        return path(route, self.admin_site.admin_view(csrf_protect(in_zone)), name=name)

    def get_urls(self) -> list[URLPattern]:
        act = self.view("<str:object_id>/do/<slug:name>/", self.act_view, "act")
        return [act, *super().get_urls()]

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[Listing]:
        return Listing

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
        # Not called here: the template does so, which spares the actions.
        context = self.frame(request) | {"problems": health.problems, "noun": self.noun}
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
        if (row := self.row(request, object_id)) is None:
            return self.missing(request)
        with timezone.override(display.viewers_zone(request)):
            context = self.details(request, row) | {
                "original": row,
                "title": row.task,
                "badge": display.badge(row.state),
                "buttons": self.buttons(request, row),
                "history_url": self.links(request).to(self.model, "history", row.pk),
            }
        return self.page(request, self.noun, context | (extra_context or {}))

    def details(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        raise NotImplementedError

    def missing(self, request: HttpRequest) -> HttpResponse:
        text = f"No {self.noun} has that id. One that is finished is pruned in time."
        self.message_user(request, text, "warning")
        return HttpResponseRedirect(str(self.links(request).to(self.model, "changelist")))

    # Operations.

    def allowed(self, request: HttpRequest) -> list[Operation]:
        return [each for each in self.operations if self.may(request, each.name)]

    def get_actions(self, request: HttpRequest) -> dict[str, Any]:
        actions = super().get_actions(request)
        if self.actions is None or "_popup" in request.GET:
            return actions
        ours = {
            each.name: (_action(each), each.name, each.doing.format(f"selected {self.noun}s"))
            for each in self.allowed(request)
        }
        return ours | actions

    def act_view(self, request: HttpRequest, object_id: str, name: str) -> HttpResponse:
        operation = next((each for each in self.allowed(request) if each.name == name), None)
        if operation is None:
            raise PermissionDenied
        if (row := self.row(request, object_id)) is None:
            return self.missing(request)
        back = self.way_back(request, row)
        return Act(self, request, operation, back).on_ids([row.pk]) or HttpResponseRedirect(back)

    def way_back(self, request: HttpRequest, row: Any) -> str:
        given = request.GET.get("next", "")
        if given.startswith("/") and url_has_allowed_host_and_scheme(given, None):
            return given
        return str(self.links(request).to(self.model, "change", row.pk))


def _action(operation: Operation) -> Callable[..., HttpResponse | None]:
    def action(admin: CadenceAdmin, request: HttpRequest, matching: Rows) -> HttpResponse | None:
        return Act(admin, request, operation, request.get_full_path()).on_selection(matching)

    return action
