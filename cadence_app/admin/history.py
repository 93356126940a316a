"""Writes and reads the admin's `LogEntry` rows. No entry holds an argument or an error."""

from typing import Any

from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.admin.options import get_content_type_for_model
from django.http import HttpRequest

from cadence_app.core import tenants

#: A tenant's entries are looked for among so many of the latest.
RECENT = 500


def record_each(request: HttpRequest, rows: list[Any], message: str) -> None:
    if rows:
        LogEntry.objects.log_actions(request.user.pk, rows, CHANGE, message)  # type: ignore[arg-type]


def record_all(request: HttpRequest, model: Any, title: str, message: str) -> None:
    """Write one entry for a selection that is too large to have an entry for each row."""
    LogEntry.objects.create(
        user_id=request.user.pk,  # type: ignore[misc]
        content_type=get_content_type_for_model(model),
        object_repr=title[:200],
        action_flag=CHANGE,
        change_message=message,
    )


def latest(models: list[Any], limit: int, **conditions: Any) -> list[LogEntry]:
    kinds = [get_content_type_for_model(model) for model in models]
    entries = LogEntry.objects.filter(content_type__in=kinds, **conditions).order_by("-pk")
    entries = entries.prefetch_related("user", "content_type")
    if not (visible := tenants.visible(unknown=False)):
        return list(entries[:limit])
    # Tenants may share the log, so a tenant is shown only the entries about its own rows.
    recent = list(entries.exclude(object_id=None)[:RECENT])
    ids = [entry.object_id for entry in recent]
    own = {
        *map(str, model.objects.filter(visible, pk__in=ids).values_list("pk", flat=True))
        for model in models
    }
    return [entry for entry in recent if entry.object_id in own][:limit]
