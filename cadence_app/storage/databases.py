"""Which databases hold calls."""

from typing import NamedTuple

from django.db import Error, connections, router

from cadence_app import runtime
from cadence_app.core.conf import conf
from cadence_app.core.errors import InvalidCall
from cadence_app.models import DelayedCall
from cadence_app.storage.backends import BACKENDS, get_backend

#: The aliases that this process has found to be no replicas.
_originals: set[str] = set()


def alias_for(using: str | None) -> str:
    """Return the alias of the database in which a caller's call is stored."""
    alias = using or router.db_for_write(DelayedCall)
    swept = conf().databases or connections.settings
    if alias not in swept:
        raise InvalidCall(
            f"Calls cannot be kept in the database {alias!r}: no sweep looks there. "
            f"Use one of {', '.join(swept)}."
        )
    if using and using not in _originals and not conf().databases:
        _require_original(using)
    return alias


def _require_original(alias: str) -> None:
    """Refuse a replica that would accept the write, and in which no sweep would look."""
    connection = connections[alias]
    if alias != first() and _may_hold_calls(alias):
        origin = get_backend(connection).origin(connection)
        if _address(origin) != _address(alias):
            raise InvalidCall(
                f"Calls cannot be kept in the database {alias!r}: it is a copy of {origin!r}, so "
                f"no sweep looks there. Use {origin!r}. If {alias!r} is no replica, list each "
                'database of calls in CADENCE["DATABASES"].'
            )
    _originals.add(alias)


def _address(alias: str) -> list[object]:
    return [connections.settings[alias][part] for part in ("HOST", "PORT", "NAME")]


class Survey(NamedTuple):
    aliases: tuple[str, ...]
    #: The databases that could not be asked whether they hold calls, each with the error.
    silent: dict[str, str]


def first() -> str:
    """Return the first of `aliases()`, which is known without asking any database."""
    return (conf().databases or [router.db_for_write(DelayedCall)])[0]


def aliases() -> tuple[str, ...]:
    """Return the alias of every database that a call may have been armed in."""
    return survey().aliases


def survey() -> Survey:
    if listed := conf().databases:
        return Survey(listed, {})
    main = first()
    others = [alias for alias in connections if alias != main and _may_hold_calls(alias)]
    answers = runtime.current().survey(_holds_calls, others)
    return Survey(
        (main, *(alias for alias in others if answers[alias] is True)),
        {alias: repr(error) for alias, error in answers.items() if isinstance(error, Exception)},
    )


def _may_hold_calls(alias: str) -> bool:
    if connections[alias].vendor not in BACKENDS or connections.settings[alias]["TEST"]["MIRROR"]:
        return False
    return bool(router.allow_migrate_model(alias, DelayedCall))


def _holds_calls(alias: str) -> bool | Exception:
    connection = connections[alias]
    backend = get_backend(connection)
    try:
        return backend.holds_calls(connection) and backend.origin(connection) == alias
    except Error as error:
        return error
    except AssertionError, RuntimeError:
        return False  # Django's and pytest's tests raise these for a database they do not name.
