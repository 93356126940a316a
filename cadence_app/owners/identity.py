"""The text that names an owner in a row, and the database that holds the owner's calls."""

import json
from datetime import datetime
from decimal import MAX_PREC, Context, Decimal
from typing import Any

from django.db import DEFAULT_DB_ALIAS, models, router

from cadence_app.core import clock, validation
from cadence_app.core.errors import InvalidCall
from cadence_app.models import DelayedCall
from cadence_app.storage.databases import alias_for


def owning_model(model: type[models.Model]) -> Any:
    """Return the model that owns the calls, which a proxy or subclass shares with its base."""
    concrete = model._meta.concrete_model or model
    for parent in concrete._meta.parents:
        if hasattr(parent, "delays"):
            return owning_model(parent)
    return concrete


def owner_name(instance: models.Model, owner_alias: str) -> str:
    """Return the value of a row's `owner` column, such as `orders.order:17`."""
    meta = owning_model(type(instance))._meta
    parts = [field.to_python(getattr(instance, field.attname)) for field in meta.pk_fields]
    if None in parts:
        raise InvalidCall(f"This {meta.label} has no primary key. Save it before using its delays.")
    texts = [_canonical(part) for part in parts]
    database = "" if owner_alias == DEFAULT_DB_ALIAS else f"@{owner_alias}"
    pk = texts[0] if len(texts) == 1 else json.dumps(texts)
    return validation.name("owner", f"{meta.label_lower}{database}:{pk}")


def _canonical(value: Any) -> str:
    """Return the same text for keys that the database takes as equal, such as 1.5 and 1.50."""
    if isinstance(value, datetime):
        return clock.to_datetime(clock.instant(value)).isoformat()
    if isinstance(value, Decimal):
        return f"{value.normalize(Context(prec=MAX_PREC)):f}"
    return str(value)


def calls_alias(instance: models.Model, owner_alias: str) -> str:
    """Return the database of the instance's calls: its own, unless a router says otherwise."""
    alias = router.db_for_write(DelayedCall, instance=instance)
    if alias == instance._state.db:
        alias = owner_alias  # The instance may have been read from a replica.
    if not router.allow_migrate_model(alias, DelayedCall):
        alias = router.db_for_write(DelayedCall)
    return alias_for(alias)
