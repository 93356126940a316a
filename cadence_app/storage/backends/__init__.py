"""Everything that differs between databases. Each has a `Backend` that applies the same rules."""

from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from django.db.backends.base.base import BaseDatabaseWrapper

if TYPE_CHECKING:
    from cadence_app.storage.backends.base import Backend

Connection = BaseDatabaseWrapper

#: The suffix on the alias of a worker's internal connection.
INTERNAL_SUFFIX = ":cadence"

#: The backend for each of Django's `vendor` names. Each is loaded on first use, because it may need
#: its own driver.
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
    """Return the alias in `DATABASES`, given that alias or its internal connection's."""
    return using.removesuffix(INTERNAL_SUFFIX)
