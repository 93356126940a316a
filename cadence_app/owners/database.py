"""Finds an owner's calls: the database that holds them, and their rows in it."""

from collections.abc import Sequence

from django.db import models, router

from cadence_app.core import tenants
from cadence_app.core.conf import uses_django_tenants
from cadence_app.models import DelayedCall
from cadence_app.storage.databases import alias_for
from cadence_app.storage.owner_names import owning_models
lazy from cadence_app.propagation import django_tenants


def calls_alias(instance: models.Model, owner_alias: str) -> str:
    """Return the database of the instance's calls: its own, unless a router says otherwise."""
    alias = router.db_for_write(DelayedCall, instance=instance)
    if alias == instance._state.db:
        alias = owner_alias  # The instance may have been read from a replica.
    if not router.allow_migrate_model(alias, DelayedCall):
        alias = router.db_for_write(DelayedCall)
    return alias_for(alias)


def owned_by(model: type[models.Model], names: Sequence[str]) -> models.Q:
    """Return the condition on the calls or schedules of a model's instances with these names."""
    condition = models.Q(owner__in=names)
    # If each schema has a table of its own, the public schema's row is none of the tenants' rows.
    if uses_django_tenants() and django_tenants.is_per_tenant(
        owning_models(model)[0]._meta.app_label
    ):
        condition &= tenants.visible(even_none=True)
    return condition
