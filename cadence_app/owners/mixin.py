"""`HasDelays`, and the end of an instance's calls and schedules when it is deleted."""

from collections import defaultdict
from itertools import batched
from typing import Any, cast

from django.db import connections, models
from django.db.models.signals import class_prepared, post_delete, pre_delete
from django.dispatch import receiver

from cadence_app.core.readonly import require_writable
from cadence_app.models import DelayedCall, Schedule
from cadence_app.owners.after_commit import cancel_after_commit, unschedule_after_commit
from cadence_app.owners.database import calls_alias, owned_by
from cadence_app.owners.delays import Delays
from cadence_app.storage import cancels
from cadence_app.storage.owner_names import names_of, owning_models

#: This many names are within every database's limit on parameters.
OWNERS_PER_STATEMENT = 900

_connected: set[type[models.Model]] = set()


class HasDelays:
    """A model mixin that gives each instance `delays`. It adds no column."""

    # Migrations name a model's bases, so this path must never change.
    __module__ = "cadence_app"

    @property
    def delays(self) -> Delays:
        return Delays(cast(models.Model, self))


@receiver(class_prepared)
def _on_new_model(sender: type[models.Model], **_: Any) -> None:
    # A migration's models are left out, as Cadence's table may not exist yet.
    if issubclass(sender, HasDelays) and sender.__module__ != "__fake__":
        # Deleting a subclass's instance sends its parent's signals too, unless the parent is kept.
        for model in owning_models(sender):
            _connect_signals(model)
    elif sender._meta.proxy and sender._meta.concrete_model in _connected:
        _connect_signals(sender)


def _connect_signals(model: type[models.Model]) -> None:
    """Listen to one model. A receiver for all would stop Django's fast deletes everywhere."""
    _connected.add(model)
    pre_delete.connect(_remember_owner, model)
    post_delete.connect(_end_calls_and_schedules, model)
    for subclass in model.__subclasses__():
        if subclass._meta.proxy:
            _connect_signals(subclass)


def _being_deleted(model: type[models.Model], using: str) -> dict[str, list[str]]:
    """Return the owners of one model that are being deleted, by the database of their calls.

    Django sends `pre_delete` for all of them, inside one atomic block, before it deletes any. The
    names are kept on that block, so they are forgotten if the deletion fails. On MongoDB the block
    undoes nothing, so each model's calls are cancelled only once its own rows are gone.
    """
    by_model = vars(connections[using].atomic_blocks[-1]).setdefault("cadence_owners", {})
    by_alias: dict[str, list[str]] = by_model.setdefault(model, defaultdict(list))
    return by_alias


def _remember_owner(
    sender: type[models.Model], instance: models.Model, using: str, **_: Any
) -> None:
    require_writable("delete an owner of calls")
    _being_deleted(sender, using)[calls_alias(instance, using)] += names_of(instance, using)


def _end_calls_and_schedules(sender: type[models.Model], using: str, **_: Any) -> None:
    by_alias = _being_deleted(sender, using)
    while by_alias:
        alias, owners = by_alias.popitem()
        for chunk in batched(owners, OWNERS_PER_STATEMENT, strict=False):
            calls = DelayedCall.objects.using(alias).filter(owned_by(sender, chunk))
            schedules = Schedule.objects.using(alias).filter(owned_by(sender, chunk)).in_force()
            if alias == using:
                schedules.unschedule()
                cancels.every(calls)
            else:
                unschedule_after_commit(using, schedules)
                cancel_after_commit(using, calls)
