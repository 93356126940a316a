"""`HasDelays`, and the end of an instance's calls and schedules when it is deleted."""

from collections import defaultdict
from typing import Any, cast

from django.db import connections, models
from django.db.models.signals import class_prepared, post_delete, pre_delete
from django.dispatch import receiver

from cadence_app.core.readonly import require_writable
from cadence_app.models import DelayedCall, Schedule
from cadence_app.owners.delays import (
    Delays,
    calls_alias,
    cancel_after_commit,
    owner_of,
    owning_model,
    unschedule_after_commit,
)
from cadence_app.storage import cancels

OWNERS_PER_STATEMENT = 900

_watched: set[type[models.Model]] = set()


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
        # A subclass's deletion also announces its parent's, unless it keeps the parent.
        _watch(owning_model(sender))
    elif sender._meta.proxy and sender._meta.concrete_model in _watched:
        _watch(sender)


def _watch(model: type[models.Model]) -> None:
    """Model by model: a receiver for all would stop Django's fast deletes everywhere."""
    _watched.add(model)
    pre_delete.connect(_note, model)
    post_delete.connect(_cancel_noted, model)
    for subclass in model.__subclasses__():
        if subclass._meta.proxy:
            _watch(subclass)


def _noted(model: type[models.Model], using: str) -> dict[str, list[str]]:
    """The owners of one model that this deletion is removing, by the database of their calls.

    Django announces all of them inside one atomic block before it deletes any. Kept on that
    block, they are forgotten if the deletion fails. On MongoDB the block undoes nothing, so each
    model's calls are cancelled only once its own rows are gone.
    """
    by_model = vars(connections[using].atomic_blocks[-1]).setdefault("cadence_owners", {})
    noted: dict[str, list[str]] = by_model.setdefault(model, defaultdict(list))
    return noted


def _note(sender: type[models.Model], instance: models.Model, using: str, **_: Any) -> None:
    require_writable("delete an owner of calls")
    _noted(sender, using)[calls_alias(instance, using)].append(owner_of(instance, using))


def _cancel_noted(sender: type[models.Model], using: str, **_: Any) -> None:
    noted = _noted(sender, using)
    while noted:
        alias, owners = noted.popitem()
        for start in range(0, len(owners), OWNERS_PER_STATEMENT):
            some = owners[start : start + OWNERS_PER_STATEMENT]
            calls = DelayedCall.objects.using(alias).filter(owner__in=some)
            schedules = Schedule.objects.using(alias).filter(owner__in=some).in_force()
            if alias == using:
                schedules.unschedule()
                cancels.every(calls)
            else:
                unschedule_after_commit(using, schedules)
                cancel_after_commit(using, calls)
