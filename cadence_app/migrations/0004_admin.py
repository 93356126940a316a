"""The admin's permissions, and an index that is built while calls go on being written."""

from typing import Any

from django.db import migrations

from cadence_app.models.unsuccessful import UnsuccessfulIndex


class AddIndexLive(migrations.AddIndex):
    """Django's `AddIndexConcurrently` works on PostgreSQL only, and needs its driver to import."""

    def database_forwards(
        self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any
    ) -> None:
        connection, model = (
            schema_editor.connection,
            to_state.apps.get_model(app_label, self.model_name),
        )
        if connection.vendor != "postgresql" or connection.in_atomic_block:
            super().database_forwards(app_label, schema_editor, from_state, to_state)
        elif self.allow_migrate_model(connection.alias, model):
            # A build that was interrupted leaves an invalid index behind.
            schema_editor.remove_index(model, self.index, concurrently=True)
            schema_editor.add_index(model, self.index, concurrently=True)


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("cadence_app", "0003_schedules")]

    operations = [
        migrations.AlterModelOptions(
            "delayedcall",
            {
                "default_permissions": ("view",),
                "permissions": [
                    ("inspect_delayedcall", "Can see the arguments and errors of delayed call"),
                    ("cancel_delayedcall", "Can cancel delayed call"),
                    ("run_delayedcall", "Can run delayed call now"),
                    ("reschedule_delayedcall", "Can reschedule delayed call"),
                    ("replay_delayedcall", "Can replay delayed call"),
                ],
            },
        ),
        migrations.AlterModelOptions(
            "schedule",
            {
                "default_permissions": ("view",),
                "permissions": [
                    ("inspect_schedule", "Can see the arguments of schedule"),
                    ("pause_schedule", "Can pause schedule"),
                    ("resume_schedule", "Can resume schedule"),
                    ("edit_schedule", "Can edit schedule"),
                    ("end_schedule", "Can end schedule"),
                ],
            },
        ),
        AddIndexLive(
            "delayedcall",
            UnsuccessfulIndex(fields=["state", "finished_at"], name="cadence_unsuccessful"),
        ),
    ]
