"""Finds the database that holds an owner's calls."""

from django.db import models, router

from cadence_app.models import DelayedCall
from cadence_app.storage.databases import alias_for


def calls_alias(instance: models.Model, owner_alias: str) -> str:
    """Return the database of the instance's calls: its own, unless a router says otherwise."""
    alias = router.db_for_write(DelayedCall, instance=instance)
    if alias == instance._state.db:
        alias = owner_alias  # The instance may have been read from a replica.
    if not router.allow_migrate_model(alias, DelayedCall):
        alias = router.db_for_write(DelayedCall)
    return alias_for(alias)
