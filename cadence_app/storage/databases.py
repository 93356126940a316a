"""Which databases hold calls."""

import logging
from typing import NamedTuple

from django.db import Error, connections, router

from cadence_app import runtime
from cadence_app.core.conf import conf
from cadence_app.core.errors import InvalidCall
from cadence_app.models import DelayedCall
from cadence_app.storage.backends import BACKENDS, get_backend

log = logging.getLogger("cadence_app.databases")


def alias_for(using: str | None) -> str:
    """Return the alias of the database in which a caller's call is stored."""
    alias = using or router.db_for_write(DelayedCall)
    swept = conf().databases or connections.settings
    if alias not in swept:
        raise InvalidCall(
            f"Calls cannot be kept in the database {alias!r}: no sweep looks there. "
            f"Use one of {', '.join(swept)}."
        )
    return alias


class Survey(NamedTuple):
    aliases: tuple[str, ...]
    #: The databases that could not be asked whether they hold calls, each with the error.
    silent: dict[str, str]


def aliases() -> tuple[str, ...]:
    """Return the alias of every database that a call may have been armed in."""
    return survey().aliases


def survey() -> Survey:
    if listed := conf().databases:
        return Survey(listed, {})
    return runtime.current().survey(_survey, router.db_for_write(DelayedCall))


def _survey(main: str) -> Survey:
    found, silent = [main], {}
    for alias in connections:
        try:
            if alias != main and _holds_calls(alias):
                found.append(alias)
        except Error as error:
            silent[alias] = repr(error)
            log.warning("Cannot tell whether the database %r holds calls: %r", alias, error)
        except AssertionError, RuntimeError:
            pass  # Django's and pytest's tests raise these for a database that they do not name.
    return Survey(tuple(found), silent)


def _holds_calls(alias: str) -> bool:
    connection = connections[alias]
    if connection.vendor not in BACKENDS or connection.settings_dict["TEST"]["MIRROR"]:
        return False
    return router.allow_migrate_model(alias, DelayedCall) and get_backend(connection).holds_calls(
        connection
    )
