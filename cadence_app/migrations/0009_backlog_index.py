"""The index of backlogs, which PostgreSQL builds while calls are being written."""

from importlib import import_module

from django.db import migrations

from cadence_app.models.indexes import SparseIndex

AddIndexLive = import_module("cadence_app.migrations.0004_admin").AddIndexLive


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("cadence_app", "0008_backlogs")]

    operations = [
        AddIndexLive(
            "delayedcall", SparseIndex(fields=["shelf", "turn", "due_at"], name="cadence_backlog")
        )
    ]
