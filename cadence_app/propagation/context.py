"""The values of `CADENCE["CONTEXT"]`, such as a tenant."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from cadence_app.celeryapp import payload
from cadence_app.core import tenants
from cadence_app.core.carriers import carrier
from cadence_app.core.conf import conf


def capture() -> str | None:
    values = {}
    for name, path in conf().context.items():
        if path and (value := carrier(path).capture()) is not None:
            values[name] = value
    return payload.encode_context(values) if values else None


def restore(texts: set[str | None], stack: ExitStack) -> None:
    """Restore the values that a run's calls carry, in the order of the setting.

    It raises if one cannot be restored, because the task must not run without it.
    """
    if len(texts) > 1:
        raise RuntimeError("The calls of this batch were armed in different contexts.")
    values, paths = payload.decode(texts.pop() or "{}"), conf().context
    if unknown := set(values) - set(paths):
        raise ImproperlyConfigured(
            f"The call carries {min(unknown)!r}, which this worker's CADENCE['CONTEXT'] lacks. "
            "Add it, or map it to None to do without it."
        )
    for name, path in paths.items():
        # A carrier is entered even with no value, or what the last run left would still be set in
        # this one.
        if path:
            stack.enter_context(carrier(path).restore(values.get(name)))


def is_current_tenants(row: Mapping[str, Any]) -> bool:
    """Return whether a stored row, given its `tenant` and `context`, is the current tenant's."""
    return same_tenant({"tenant": tenants.current(), "context": capture()}, row)


def same_tenant(new: Mapping[str, Any], old: Mapping[str, Any]) -> bool:
    """Return whether a stored row may be of a new row's tenant, as `tenants.visible` decides."""
    if old["tenant"] is not None:
        return bool(old["tenant"] == new["tenant"])
    ours, theirs = (payload.decode(row["context"] or "{}") for row in (new, old))
    entries = tenants.entries_among(ours)
    return all(theirs[name] == ours.get(name) for name in entries if name in theirs)
