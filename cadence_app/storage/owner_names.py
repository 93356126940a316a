"""The text that names an owner in a row, such as `orders.order:17`, and the way back from it."""

import json
from datetime import datetime
from decimal import MAX_PREC, Context, Decimal
from typing import Any, NamedTuple

from django.apps import apps
from django.core.exceptions import ValidationError
from django.db import DEFAULT_DB_ALIAS, connections, models

from cadence_app.core import clock, validation
from cadence_app.core.errors import InvalidCall


class Owner(NamedTuple):
    model: Any
    alias: str
    pk: Any


def owning_models(model: type[models.Model]) -> list[Any]:
    """Return the models that own an instance's calls. A proxy or subclass shares its bases'."""
    concrete = model._meta.concrete_model or model
    parents = [parent for parent in concrete._meta.parents if hasattr(parent, "delays")]
    return list(dict.fromkeys([*owning_models(parent) for parent in parents])) or [concrete]


def names_of(instance: models.Model, alias: str) -> list[str]:
    """Return each `owner` that the instance's calls may have. New calls are given the first."""
    return [_name(instance, model._meta, alias) for model in owning_models(type(instance))]


def prefix(label: str, alias: str) -> str:
    """Return what the names of all of a model's instances in one database begin with."""
    return f"{label}:" if alias == DEFAULT_DB_ALIAS else f"{label}@{alias}:"


def parse(name: str) -> Owner | None:
    """Return the row that a name stands for, or None if this project cannot tell."""
    head, _, text = name.partition(":")
    label, _, alias = head.partition("@")
    try:
        model = apps.get_model(label)
        fields = model._meta.pk_fields
        texts = [text] if len(fields) == 1 else json.loads(text)
        parts = [field.to_python(each) for field, each in zip(fields, texts, strict=True)]
    except LookupError, TypeError, ValueError, ValidationError:
        return None
    alias = alias or DEFAULT_DB_ALIAS
    # Some keys, such as bytes, do not come back from their text.
    if list(map(_canonical, parts)) != texts or alias not in connections.settings:
        return None
    return Owner(model, alias, parts[0] if len(parts) == 1 else tuple(parts))


def _name(instance: models.Model, meta: Any, alias: str) -> str:
    parts = [field.to_python(getattr(instance, field.attname)) for field in meta.pk_fields]
    if None in parts:
        raise InvalidCall(f"This {meta.label} has no primary key. Save it before using its delays.")
    texts = [_canonical(part) for part in parts]
    pk = texts[0] if len(texts) == 1 else json.dumps(texts)
    return validation.name("owner", prefix(meta.label_lower, alias) + pk)


def _canonical(value: Any) -> str:
    """Return the same text for keys that the database takes as equal, such as 1.5 and 1.50."""
    if isinstance(value, datetime):
        return clock.to_datetime(clock.instant(value)).isoformat()
    if isinstance(value, Decimal):
        return f"{value.normalize(Context(prec=MAX_PREC)):f}"
    return str(value)
