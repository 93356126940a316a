"""A read-only model admin: its permissions, its choice of database, and its search."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any
from uuid import UUID

from django.contrib import admin
from django.contrib.admin.utils import unquote
from django.core.exceptions import PermissionDenied
from django.db import router
from django.db.models import Q
from django.http import Http404, HttpRequest

from cadence_app.admin import query_plans
from cadence_app.admin.paging import Rows
from cadence_app.core import tenants
from cadence_app.storage import databases

if TYPE_CHECKING:  # Only the stubs are generic.
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin


class ReadOnlyAdmin(ModelAdmin):
    #: Lists defer these columns, which may be large or private.
    deferred_fields: tuple[str, ...]

    search_fields = ("id", "key", "owner")
    search_help_text = "An id, a key or an owner (orders.order:17). End with * for a prefix."

    # Permissions.

    def has_verb_permission(self, request: HttpRequest, verb: str) -> bool:
        """Return whether the user may view the model and has, say, `cancel_delayedcall`."""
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

    def database_alias(self, request: HttpRequest) -> str:
        """Return the alias to read. It is never a replica, which may lack a change just made."""
        named = request.GET.get("database")
        if named and named not in databases.aliases():
            raise Http404("No calls are kept in that database.")
        return named or router.db_for_write(self.model)

    def get_queryset(self, request: HttpRequest) -> Rows:
        return (
            super()
            .get_queryset(request)
            .filter(tenants.visible(unknown=False))
            .using(self.database_alias(request))
            .defer(*self.deferred_fields)
        )

    def get_search_results(
        self, request: HttpRequest, queryset: Rows, search_term: str
    ) -> tuple[Rows, bool]:
        if not search_term:
            return queryset, False
        if (term := search_term.strip()).endswith(query_plans.WILDCARD):
            prefix = term.removesuffix(query_plans.WILDCARD)
            return queryset.filter(Q(key__startswith=prefix) | Q(owner__startswith=prefix)), False
        match = Q()
        for text in dict.fromkeys([search_term, term]):
            match |= Q(key=text) | Q(owner=text)
        with suppress(ValueError):
            match |= Q(pk=UUID(term))
        return queryset.filter(match), False

    def get_row(self, request: HttpRequest, object_id: str) -> Any:
        """Return the row or None. One query reads every column, so that they agree."""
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
