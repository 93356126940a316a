"""Inlines for an object's calls and schedules. Django's own would need a foreign key."""

from typing import TYPE_CHECKING, Any

from django import forms
from django.contrib.admin import options
from django.contrib.admin.checks import BaseModelAdminChecks
from django.core import checks
from django.http import HttpRequest
from django.utils import timezone

from cadence_app.admin import display
from cadence_app.admin.calls import DelayedCallAdmin
from cadence_app.admin.paging import Rows
from cadence_app.admin.schedules import ScheduleAdmin
from cadence_app.models import DelayedCall, Schedule

if TYPE_CHECKING:  # Only the stubs are generic.
    InlineModelAdmin = options.InlineModelAdmin[Any, Any]
    BaseFormSet = forms.BaseFormSet[Any]
else:
    InlineModelAdmin, BaseFormSet = options.InlineModelAdmin, forms.BaseFormSet


class EmptyFormSet(BaseFormSet):
    """A formset with no forms, which has just what the admin needs of an inline's formset."""

    new_objects = changed_objects = deleted_objects = ()

    def __init__(self, prefix: str, **_: Any) -> None:
        super().__init__(prefix=prefix)

    def get_queryset(self) -> list[Any]:
        return []

    def is_valid(self) -> bool:
        return True

    def save(self, commit: bool = True) -> list[Any]:
        return []


class OwnerChecks(BaseModelAdminChecks):
    def check(self, admin_obj: Any, **kwargs: Any) -> list[checks.CheckMessage]:
        if hasattr(model := admin_obj.parent_model, "delays"):
            return []
        text = (
            f"{type(admin_obj).__name__} is an inline of {model._meta.label}, which owns no calls."
        )
        hint = "Add cadence_app.HasDelays to the model's bases."
        return [checks.Error(text, hint, obj=type(admin_obj), id="cadence.E030")]


class OwnedInline(InlineModelAdmin):
    template = "cadence/inline.html"
    checks_class = OwnerChecks
    #: The inline shows at most this many rows.
    limit = 20
    #: This admin class renders the rows if the site has not registered their model.
    fallback_admin: Any

    class Media:
        css = {"all": ["cadence/admin.css"]}

    def owned(self, instance: Any) -> Rows:
        raise NotImplementedError

    def get_formset(self, request: HttpRequest, obj: Any = None, **kwargs: Any) -> Any:
        formset: Any = forms.formset_factory(forms.Form, EmptyFormSet, extra=0)
        # The template calls `panel`, so a save that redirects reads nothing.
        formset.panel = lambda _: self._panel(request, obj) if obj else None
        return formset

    def _panel(self, request: HttpRequest, instance: Any) -> dict[str, Any]:
        site, registered = self.admin_site, self.admin_site.is_registered(self.model)
        admin: Any = site.get_model_admin(self.model) if registered else None
        admin = admin or self.fallback_admin(self.model, site)
        owned = self.owned(instance)
        rows = list(owned.defer(*admin.deferred_fields)[: self.limit + 1])
        links = admin.links(request, owned.db)
        with timezone.override(display.viewers_zone(request)):
            return {
                "table": admin.table(request, rows[: self.limit], actions=registered),
                "more": len(rows) > self.limit,
                "url": rows and links.to(self.model, "changelist", q=rows[0].owner),
            }

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        return []

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


class CallsInline(OwnedInline):
    """Shows the newest calls, in any state, of an object with `HasDelays`."""

    model, fallback_admin = DelayedCall, DelayedCallAdmin

    def owned(self, instance: Any) -> Rows:
        calls: Rows = instance.delays.all().order_by("-pk")
        return calls


class SchedulesInline(OwnedInline):
    """Shows the active and paused schedules of an object with `HasDelays`."""

    model, fallback_admin = Schedule, ScheduleAdmin

    def owned(self, instance: Any) -> Rows:
        schedules: Rows = instance.delays.schedules().order_by("name")
        return schedules
