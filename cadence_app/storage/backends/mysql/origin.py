"""Tells a database of calls from a replica of one.

A replica accepts writes unless someone has set `read_only`, and only a privileged user may ask
whether it replicates. So `migrate` writes its alias in a table's comment. A replica inherits that
comment, which there names an alias other than its own.
"""

from django.db import OperationalError, connections

from cadence_app.models import Mark
from cadence_app.storage.backends import Connection, project_alias
from cadence_app.storage.backends.sql import SqlBackend

#: Only short transactions use this table, so altering it waits for no caller.
TABLE = Mark._meta.db_table
PREFIX = "Migrated as "


def _recorded(backend: SqlBackend, connection: Connection) -> str | None:
    """Return the alias in the comment, if the project still has it."""
    ask = "SELECT table_comment FROM information_schema.tables"
    ask += " WHERE table_schema = DATABASE() AND table_name = %s"
    comments = [row[0] for row in backend.execute(connection, ask, [TABLE])]
    return next((alias for alias in connections if PREFIX + alias in comments), None)


def record(backend: SqlBackend, connection: Connection) -> None:
    """Record the alias, unless another is recorded: a script may migrate replicas too."""
    if _recorded(backend, connection) is None:
        with connection.schema_editor() as editor:
            editor.execute(f"ALTER TABLE {TABLE} COMMENT = %s", [PREFIX + connection.alias])


def read(backend: SqlBackend, connection: Connection) -> str:
    if alias := _recorded(backend, connection):
        return alias
    raise OperationalError(
        "It may be a replica, as it has not been migrated under any of the project's aliases. If "
        f"it is not one, run `manage.py migrate --database {project_alias(connection.alias)}`."
    )
