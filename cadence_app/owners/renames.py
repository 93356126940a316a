"""Keeps calls and schedules with their owners when a migration renames the owners' model."""

from collections.abc import Iterable, Iterator
from typing import Any

from django.apps import apps as installed
from django.db import connections
from django.db.migrations import RenameModel, SeparateDatabaseAndState
from django.db.migrations.loader import MigrationLoader

from cadence_app.calls import keys
from cadence_app.core import tenants
from cadence_app.core.conf import conf, mistakes
from cadence_app.models import DelayedCall, Schedule
from cadence_app.storage import cancels, databases, owner_names, statements

BATCH = 500


def follow_renames(using: str, plan: Iterable[tuple[Any, bool]] | None = None, **_: Any) -> None:
    """Receive `post_migrate`. django-tenants sends it for every schema, and `public` is enough."""
    if plan is None or any(mistakes()) or tenants.current():  # `flush` sends it with no plan.
        return
    # No signal was sent for a run that failed half-way, so every applied rename is looked at too.
    earlier = [*_renames_in(_applied(using)), *conf().renamed.items()]
    renames = [*_renames_in(plan), *_still_to_follow(earlier)]
    for old, new in renames:
        for alias in databases.aliases():
            for model in (DelayedCall, Schedule):
                if _is_migrated(model, alias):
                    _rename(model, alias, *(owner_names.prefix(each, using) for each in (old, new)))


def _renames_in(plan: Iterable[tuple[Any, bool]]) -> Iterator[tuple[str, str]]:
    for migration, backwards in plan:
        for each in _flattened(migration.operations)[:: -1 if backwards else 1]:
            if isinstance(each, RenameModel):
                old, new = (
                    f"{migration.app_label}.{n}".lower() for n in (each.old_name, each.new_name)
                )
                if old != new:
                    yield (new, old) if backwards else (old, new)


def _flattened(operations: Iterable[Any]) -> list[Any]:
    return [
        *(each.state_operations if isinstance(each, SeparateDatabaseAndState) else [each])
        for each in operations
    ]


def _applied(using: str) -> list[tuple[Any, bool]]:
    loader = MigrationLoader(connections[using])
    in_order = dict.fromkeys(
        [*loader.graph.forwards_plan(leaf) for leaf in loader.graph.leaf_nodes()]
    )
    return [
        (loader.graph.nodes[key], False) for key in in_order if key in loader.applied_migrations
    ]


def _still_to_follow(renames: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Return the renames of models whose old name is free. Otherwise its calls are another's."""
    labels = {model._meta.label_lower for model in installed.get_models()}
    pairs = [(old.lower(), new.lower()) for old, new in renames]
    return [(old, new) for old, new in pairs if old not in labels and old.count(".") == 1]


def _is_migrated(model: Any, alias: str) -> bool:
    """Under a router, Cadence's tables may be made later than the owners'."""
    return model._meta.db_table in connections[alias].introspection.table_names()


def _rename(model: Any, alias: str, old: str, new: str) -> None:
    rows = model._base_manager.using(alias)
    while found := list(rows.filter(owner__startswith=old).defer("payload")[:BATCH]):
        for row in found:
            changes = {"owner": new + row.owner.removeprefix(old)}
            # A schedule keeps its id, which is also the slot of its calls.
            if model is DelayedCall and row.name and not row.schedule_id:
                slot = keys.slot(row.name, changes["owner"], tenant=row.tenant)
                if row.lane is None or not rows.filter(slot=slot, lane=row.lane).exists():
                    changes["slot"] = slot
                else:
                    # The name was armed again since, which would have replaced this call.
                    cancels.by(statements.cancel_id, alias, ids=[row.pk.hex])
            rows.filter(pk=row.pk).update(**changes)
