"""Writes and reads the admin's `LogEntry` rows. No entry holds an argument or an error."""

from typing import Any

from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.admin.options import get_content_type_for_model
from django.http import HttpRequest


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
    return list(entries.prefetch_related("user", "content_type")[:limit])
