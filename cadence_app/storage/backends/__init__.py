"""All that differs between databases. Each has a `Store`, which carries out the same rules."""

from collections.abc import Callable
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from django.db.backends.base.base import BaseDatabaseWrapper

if TYPE_CHECKING:
    from cadence_app.storage.backends.base import Backend

Connection = BaseDatabaseWrapper

#: Ends the alias of a worker's own connection.
PRIVATE = ":cadence"

#: By Django's `vendor`. Loaded on first use, as each may need its own driver.
BACKENDS = {
    "mongodb": "mongodb.store:MongoDB",
    "mysql": "mysql.store:MySQL",
    "postgresql": "postgresql:PostgreSQL",
    "sqlite": "sqlite:SQLite",
}


@cache
def _load(vendor: str) -> Backend:
    made: Backend = resolve_name(f"{__name__}.{BACKENDS[vendor]}")()
    return made


def get_backend(connection: Connection) -> Backend:
    return _load(connection.vendor)


def in_transaction(connection: Any) -> bool:
    """On MongoDB, Django's own `atomic` opens none. The database need not be one that has calls."""
    return bool(getattr(connection, "in_atomic_block_mongo", connection.in_atomic_block))


def public(using: str) -> str:
    return using.removesuffix(PRIVATE)


def after_commit(connection: Any, work: Callable[[], None]) -> None:
    """At once if the only transaction is a `TestCase`'s, which is never committed."""
    blocks = connection.atomic_blocks
    in_test = blocks and all(block._from_testcase for block in blocks)
    if in_transaction(connection) and not (in_test and connection.vendor != "mongodb"):
        connection.on_commit(lambda: work(), robust=True)  # Django logs a failure by its name.
    else:
        work()
