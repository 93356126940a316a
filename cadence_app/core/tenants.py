"""The current tenant, and which rows it may see.

In a project with tenants every new row has a `tenant`, which is empty if none was current. It is
null only in rows that were stored before tenants were told apart. Those are called unassigned.
"""

import asyncio
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from django.core.exceptions import FullResultSet
from django.db.models import BooleanField, Expression, Q
from kombu.utils import json

from cadence_app.core import validation
from cadence_app.core.carriers import carrier
from cadence_app.core.conf import SCHEMA_CARRIER, conf

#: Cadence sets this around its own work, which is for all tenants whichever one is current.
all_tenants: ContextVar[bool] = ContextVar("cadence_all_tenants", default=False)


def current() -> str | None:
    """Return the `tenant` of a row that is stored now, or None in a project with no tenants."""
    if (entry := conf().tenant) is None:
        return None
    value = _capture(entry)
    if value is None or value == "":
        return ""
    text = json.dumps(value, sort_keys=True) if isinstance(value, dict | list) else str(value)
    return validation.name("tenant", text)


def nobody() -> str | None:
    """Return the `tenant` of a row that belongs to the whole project."""
    return conf().tenant and ""


def visible(*, unknown: bool = True, even_none: bool = False) -> Q:
    """Return the condition on the rows that a queryset holds. With no tenant current it holds all.

    With `unknown` it includes the unassigned rows whose context does not say whose they are. With
    `even_none`, code that has no tenant is treated as one more tenant.
    """
    if all_tenants.get() or (entry := conf().tenant) is None:
        return Q()
    if conf().context[entry] == SCHEMA_CARRIER and asyncio._get_running_loop():
        return Q(VisibleOnceRun(unknown, even_none))
    return _condition(unknown, even_none)


class VisibleOnceRun(Expression):
    """`visible`, for a queryset that async code makes and that runs on another thread.

    django-tenants keeps the schema on that thread's connection. The event loop's is always public.
    """

    output_field = BooleanField()

    def __init__(self, unknown: bool, even_none: bool) -> None:
        super().__init__()
        self.options = unknown, even_none

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        if not (condition := _condition(*self.options)):
            raise FullResultSet
        return compiler.compile(condition.resolve_expression(compiler.query))


def _condition(unknown: bool, even_none: bool) -> Q:
    if not ((tenant := current()) or even_none):
        return Q()
    values = {name: _capture(name) for name, path in conf().context.items() if path}
    says_so, is_silent = Q(), Q(context__isnull=False)
    for name in entries_among(values):
        pair = json.dumps({name: values[name]}, separators=(",", ":"))[1:-1]
        says_so |= Q(context__contains=f"{pair},") | Q(context__endswith=f"{pair}}}")
        is_silent &= ~Q(context__contains=f"{json.dumps(name)}:")
    unassigned = says_so | is_silent | Q(context=None) if unknown else says_so
    return Q(tenant=tenant) | Q(unassigned, tenant=None)


def entries_among(values: Mapping[str, Any]) -> set[str]:
    """Return the entries of a captured context that name the tenant.

    A project that uses django-tenants may have stored the schema under an entry of its own.
    """
    entry = str(conf().tenant)
    if conf().context[entry] != SCHEMA_CARRIER or values.get(entry) is None:
        return {entry}
    return {name for name, value in values.items() if value == values[entry]}


def _capture(entry: str) -> Any:
    return carrier(str(conf().context[entry])).capture()
