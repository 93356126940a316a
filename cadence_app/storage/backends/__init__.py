"""All that differs between databases. Each has a `Store`, which carries out the same rules."""

from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from django.db.backends.base.base import BaseDatabaseWrapper

if TYPE_CHECKING:
    from cadence_app.storage.backends.base import Backend

Connection = BaseDatabaseWrapper

#: Ends the alias of a worker's own connection.
INTERNAL_SUFFIX = ":cadence"

#: By Django's `vendor`. Loaded on first use, as each may need its own driver.
BACKENDS = {
    "mongodb": "mongodb.backend:MongoDB",
    "mysql": "mysql.backend:MySQL",
    "postgresql": "postgresql:PostgreSQL",
    "sqlite": "sqlite:SQLite",
}


@cache
def _load(vendor: str) -> Backend:
    backend: Backend = resolve_name(f"{__name__}.{BACKENDS[vendor]}")()
    return backend


def get_backend(connection: Connection) -> Backend:
    return _load(connection.vendor)


def project_alias(using: str) -> str:
    return using.removesuffix(INTERNAL_SUFFIX)
