"""The slot of a call: the digest of its tenant and key, which the database keeps unique."""

from collections import defaultdict
from collections.abc import Sequence
from hashlib import blake2b
from itertools import batched
from typing import Any

from cadence_app.core import tenants, validation
from cadence_app.core.conf import conf
from cadence_app.core.current import running_task
from cadence_app.core.errors import InvalidCall
from cadence_app.models import DelayedCall
from cadence_app.propagation import context
from cadence_app.storage import transitions
from cadence_app.storage.inserts import NewCall

#: This many slots are within every database's limit on parameters.
SLOTS_PER_QUERY = 900


def slot(key: Any, owner: str | None = None, kind: bytes = b"", tenant: str | None = None) -> str:
    """Return the digest of a key, or of an owner and a name. Each `kind` has keys of its own.

    No part holds a NUL, and only a tenant may be empty, so different parts never give one text.
    """
    text = validation.name("key" if owner is None else "name", key)
    if owner is not None:
        text = f"{owner}\0{text}"
    if tenant is not None:
        text = f"\0{tenant}\0{text}"
    return blake2b(text.encode(), digest_size=16, person=kind).hexdigest()


def slots(alias: str, key: Any) -> list[str]:
    """Return the slots that the current tenant's calls under a key may have."""
    own = slot(key, tenant=(tenant := tenants.current()))
    if tenant is None:
        return [own]
    unassigned = slot(key)
    holders = _holders(alias, [unassigned])[unassigned]
    return [unassigned, own] if holders and all(map(context.is_current_tenants, holders)) else [own]


def refuse_if_a_tenants(rows: Any, key: str) -> None:
    """Raise if code with no tenant found nothing under a key that a tenant has among `rows`.

    The caller most likely meant that one, and would otherwise let it run without knowing.
    """
    if tenants.current() == "" and rows.filter(key=key, tenant__gt="").exists():
        raise InvalidCall(
            f"The key {key!r} is a tenant's, and no tenant is current. Do this as that tenant, "
            "or choose the rows with a queryset, as in filter(key=..., tenant=...)."
        )


def link(alias: str, calls: Sequence[NewCall]) -> None:
    """Relate keyed calls, which are about to be stored, to the calls under their keys."""
    if (batch := running_task.get()) and batch.keyed_calls:
        # A batch has no one parent, but a next round must be known by the call that armed it.
        for new in calls:
            new["parent_id"] = batch.keyed_calls.get(new["slot"])
    if conf().tenant is None:
        return
    # A call from before tenants were told apart keeps its slot, and so must one that replaces it.
    for some in batched(calls, SLOTS_PER_QUERY):
        old = [slot(new["key"] or new["name"], new["owner"]) for new in some]
        holders = _holders(alias, old)
        for new, unassigned in zip(some, old, strict=True):
            if (held := holders[unassigned]) and all(context.same_tenant(new, row) for row in held):
                new["slot"] = unassigned
                held.append(new)


def _holders(alias: str, old: Sequence[str]) -> dict[str, list[Any]]:
    """Return the tenant and context of every live call, of any tenant, under these slots."""
    live: Any = DelayedCall._base_manager.using(alias).filter(transitions.IS_LIVE, slot__in=old)
    found: dict[str, list[Any]] = defaultdict(list)
    for row in live.values("slot", "tenant", "context"):
        found[row["slot"].hex].append(row)
    return found
