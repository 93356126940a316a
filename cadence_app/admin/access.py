"""Which rows a request may read, from which database, and that it may write none."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any
from uuid import UUID

from django.contrib import admin
from django.contrib.admin.utils import unquote
from django.core.exceptions import PermissionDenied
from django.db import router
from django.db.models import Q
from django.http import Http404, HttpRequest

from cadence_app.admin import plans
from cadence_app.admin.paging import Rows
from cadence_app.storage import databases

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin


class ReadOnlyAdmin(ModelAdmin):
    #: Columns that may be large or private, and that no list needs.
    unlisted: tuple[str, ...]

    search_fields = ("id", "key", "owner")
    search_help_text = "An id, a key or an owner (orders.order:17). End with * for a prefix."

    # Permissions.

    def may(self, request: HttpRequest, verb: str) -> bool:
        permission = f"{self.opts.app_label}.{verb}_{self.opts.model_name}"
        return self.has_view_permission(request) and request.user.has_perm(permission)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        # Django allows any column, and `?payload__contains=` would spell out the arguments.
        return any(lookup == getattr(each, "parameter_name", None) for each in self.list_filter)

    # Rows.

    def database(self, request: HttpRequest) -> str:
        """Never a replica, which may not have what has just been done."""
        named = request.GET.get("database")
        if named and named not in databases.aliases():
            raise Http404("No calls are kept in that database.")
        return named or router.db_for_write(self.model)

    def get_queryset(self, request: HttpRequest) -> Rows:
        return super().get_queryset(request).using(self.database(request)).defer(*self.unlisted)

    def get_search_results(
        self, request: HttpRequest, queryset: Rows, search_term: str
    ) -> tuple[Rows, bool]:
        if not search_term:
            return queryset, False
        if (term := search_term.strip()).endswith(plans.ANYTHING):
            prefix = term.removesuffix(plans.ANYTHING)
            return queryset.filter(Q(key__startswith=prefix) | Q(owner__startswith=prefix)), False
        match = Q()
        for text in dict.fromkeys([search_term, term]):
            match |= Q(key=text) | Q(owner=text)
        with suppress(ValueError):
            match |= Q(pk=UUID(term))
        return queryset.filter(match), False

    def row(self, request: HttpRequest, object_id: str) -> Any:
        """With every column, read at one moment. None if there is none."""
        if not self.has_view_permission(request):
            raise PermissionDenied
        try:
            pk = UUID(unquote(object_id))
        except ValueError:
            return None
        row = self.get_queryset(request).defer(None).filter(pk=pk).first()
        if row and not self.has_view_permission(request, row):
            raise PermissionDenied
        return row
