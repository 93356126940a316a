"""Which databases hold calls."""

import logging
import time
from functools import lru_cache

from django.db import connections, router

from cadence_app import local
from cadence_app.conf import conf
from cadence_app.errors import InvalidCall
from cadence_app.models import DelayedCall
from cadence_app.models.dialects import DIALECTS, scalar

log = logging.getLogger(__name__)

LOOK_AGAIN_SECONDS = 60


def alias_for(using: str | None) -> str:
    """Where a caller's call is stored."""
    alias = using or router.db_for_write(DelayedCall)
    swept = conf().databases or connections.settings
    if alias not in swept:
        raise InvalidCall(
            f"Calls cannot be kept in the database {alias!r}: no sweep looks there. "
            f"Use one of {', '.join(swept)}."
        )
    return alias


def aliases() -> tuple[str, ...]:
    """Every database that a call may have been armed in."""
    if listed := conf().databases:
        return listed
    main = router.db_for_write(DelayedCall)
    if local.timeline_broker:
        return _discover.__wrapped__(main, 0)
    return _discover(main, int(time.monotonic()) // LOOK_AGAIN_SECONDS)


@lru_cache(maxsize=1)
def _discover(main: str, _period: int) -> tuple[str, ...]:
    return (main, *(alias for alias in connections if alias != main and _holds_calls(alias)))


def _holds_calls(alias: str) -> bool:
    connection = connections[alias]
    if connection.vendor not in DIALECTS or connection.settings_dict["TEST"]["MIRROR"]:
        return False
    if not router.allow_migrate_model(alias, DelayedCall):
        return False
    try:
        tables = connection.introspection.table_names()
        return DelayedCall._meta.db_table in tables and not scalar(alias, "is_replica")
    except Exception as error:
        # Tests forbid the databases they do not name.
        if not local.timeline_broker:
            log.warning("Cannot tell whether the database %r holds calls: %r", alias, error)
        return False
