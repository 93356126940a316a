"""URLs within an admin site. A URL is None if the user may not open its page."""

from typing import Any
from urllib.parse import urlencode

from django.apps import apps
from django.contrib.admin import AdminSite
from django.contrib.admin.utils import quote
from django.db import router
from django.http import HttpRequest
from django.urls import reverse

from cadence_app.models import DelayedCall


class Links:
    def __init__(self, site: AdminSite, request: HttpRequest, alias: str | None = None) -> None:
        self._site, self._request = site, request
        elsewhere = alias and alias != router.db_for_write(DelayedCall)
        self._database = {"database": alias} if elsewhere else {}

    def to(self, model: Any, view: str, *args: Any, **query: Any) -> str | None:
        """Return the URL of a page about calls or schedules, in the current database."""
        path = self._path(model, view, *args)
        query = {name: value for name, value in (query | self._database).items() if value}
        return f"{path}?{urlencode(query)}" if path and query else path

    def owner(self, owner: str | None) -> str | None:
        label, _, pk = (owner or "").partition(":")
        try:
            model = apps.get_model(label)
        except LookupError, ValueError:  # There is no owner, or its model has been removed.
            return None
        proxies = (each for each in model.__subclasses__() if each._meta.proxy)
        paths = (self._path(each, "change", quote(pk)) for each in (model, *proxies))
        return next(filter(None, paths), None)

    def _path(self, model: Any, view: str, *args: Any) -> str | None:
        if not self._site.is_registered(model):
            return None
        if not self._site.get_model_admin(model).has_view_or_change_permission(self._request):
            return None
        name = f"admin:{model._meta.app_label}_{model._meta.model_name}_{view}"
        return reverse(name, args=args, current_app=self._site.name)
