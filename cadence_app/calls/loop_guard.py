"""The loop guard: a call armed inside a target inherits the names of the tasks that led to it."""

import json
import logging
from functools import partial
from typing import NamedTuple

from django.db import connections

from cadence_app.core import events
from cadence_app.core.current import running_task
from cadence_app.storage import on_commit
from cadence_app.storage.inserts import NewCall

MAX_APPEARANCES = 2
MAX_HOPS = 32
#: How the `reason` of a refused call begins.
REASON = "LOOP: "


class Lineage(NamedTuple):
    parent_id: str | None = None
    trail: str | None = None
    #: The reason why the call must not run, or None if it may.
    refusal: str | None = None


ROOT = Lineage()


def lineage(task: str, unchained: bool) -> Lineage:
    parent = running_task.get()
    if parent is None:
        return ROOT
    parent_id = parent.call.id.hex if parent.call else None
    if unchained:
        return Lineage(parent_id)
    names = [*json.loads(parent.trail or "[]"), parent.task]
    refusal = None
    if names.count(task) >= MAX_APPEARANCES or len(names) >= MAX_HOPS:
        refusal = (
            f"{REASON}{' > '.join([*names, task])}. "
            "If it is meant to go on, arm it with unchained=True."
        )
    return Lineage(parent_id, json.dumps(names), refusal)


def report_loop(alias: str, new: NewCall) -> None:
    refused = events.outcome(
        "refused", alias, (new["id"], new["task"], new["due_at"], 0), reason=new["reason"]
    )
    on_commit.run(connections[alias], partial(events.emit, refused, logging.ERROR))
