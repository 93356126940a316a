"""Loads the rows and messages that a release wrote.

Each release has a directory here, which is never edited afterwards. It holds a JSON file for each
database, the script that wrote them, and the lists that tests/test_manual_names.py reads.
"""

import json
from base64 import b64decode
from pathlib import Path

from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from kombu.utils import json as celery_json
lazy from bson import json_util

from cadence_app.models import DelayedCall
from cadence_app.testing import Message
from tests.support import MONGODB

RELEASES = sorted(path.parent.name for path in Path(__file__).parent.glob("*/write.py"))
CONTEXT = {"CONTEXT": {"tenant": "tests.released.targets.tenant"}}


class Capture:
    """The raw rows and messages that a release wrote on the kind of database under test."""

    def __init__(self, release):
        name = {"postgresql": "postgres"}.get(connection.vendor, connection.vendor)
        if name == "mysql" and connection.mysql_is_mariadb:
            name = "mariadb"
        text = (Path(__file__).parent / release / f"{name}.json").read_text()
        stored = json_util.loads(text) if MONGODB else json.loads(text)
        self.migration = ("cadence_app", stored["migration"])
        self.tables, self.messages = stored["tables"], stored["messages"]

    def load(self):
        """Insert the rows into the schema of their release, and migrate to the latest."""
        self.released_apps = MigrationExecutor(connection).migrate([self.migration]).apps
        try:
            self.clear()
            for table, rows in self.tables.items():
                for row in rows:
                    insert(table, row)
        finally:
            executor = MigrationExecutor(connection)
            executor.migrate(executor.loader.graph.leaf_nodes("cadence_app"))

    def clear(self):
        """Empty the tables. Django's flush knows nothing of those that have no model."""
        for table in self.tables.keys() & set(connection.introspection.table_names()):
            if MONGODB:
                connection.database[table].delete_many({})
            else:
                with connection.cursor() as cursor:
                    cursor.execute(f"DELETE FROM {table}")

    def message(self, name):
        """Return a message as a timeline delivers it."""
        envelope = json.loads(self.messages[name]["raw"])
        return Message(
            headers=envelope["headers"],
            body=celery_json.loads(b64decode(envelope["body"])),
            routing_key=envelope["properties"]["delivery_info"]["routing_key"],
            priority=envelope["properties"]["priority"],
        )


def insert(table, row):
    if MONGODB:
        connection.database[table].insert_one(row)
        return
    columns, marks = map(connection.ops.quote_name, row), ["%s"] * len(row)
    with connection.cursor() as cursor:
        sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join(marks)})"
        cursor.execute(sql, list(row.values()))


def call(label):
    """Return the latest call whose first argument is `label`."""
    calls = DelayedCall.objects.order_by("-due_at")
    return next(each for each in calls if each.args[:1] == (label,))


def labels(record):
    return sorted(start.label for start in record.starts())
