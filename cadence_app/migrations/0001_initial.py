from typing import Any

import uuid_utils.compat
from django.db import migrations, models

import cadence_app.models.fields
import cadence_app.models.indexes


def store_payloads_uncompressed(apps: Any, schema_editor: Any) -> None:
    """PostgreSQL's default compression takes most of the time of arming with large arguments."""
    if schema_editor.connection.vendor == "postgresql":
        table = schema_editor.quote_name(apps.get_model("cadence_app.DelayedCall")._meta.db_table)
        schema_editor.execute(f"ALTER TABLE {table} ALTER payload SET STORAGE EXTERNAL")


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Mark",
            fields=[
                (
                    "name",
                    models.CharField(
                        db_column="_id", max_length=300, primary_key=True, serialize=False
                    ),
                ),
                ("at", cadence_app.models.fields.InstantField()),
                ("value", models.BigIntegerField(null=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="DelayedCall",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        db_column="_id",
                        default=uuid_utils.compat.uuid7,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("task", models.CharField(max_length=255)),
                ("queue", models.CharField(max_length=255)),
                ("payload", models.TextField(help_text="[args, kwargs], in Celery's JSON.")),
                ("size", models.IntegerField(help_text="The payload's length in bytes.")),
                (
                    "shape",
                    models.TextField(help_text="The number of arguments, then the keyword names."),
                ),
                (
                    "options",
                    models.TextField(
                        help_text="The signature's options, in Celery's JSON.", null=True
                    ),
                ),
                ("remote", models.BooleanField(default=False)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("sent", "Sent"),
                            ("running", "Running"),
                            ("done", "Done"),
                            ("refused", "Refused"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                            ("dropped", "Dropped"),
                        ],
                        max_length=9,
                    ),
                ),
                (
                    "lane",
                    models.SmallIntegerField(choices=[(1, "Waiting"), (2, "Running")], null=True),
                ),
                (
                    "version",
                    models.IntegerField(default=0, help_text="Each version starts at most once."),
                ),
                (
                    "wake_at",
                    cadence_app.models.fields.InstantField(
                        help_text="When the sweep must next look at it.", null=True
                    ),
                ),
                ("region", models.SmallIntegerField(default=0)),
                ("due_at", cadence_app.models.fields.InstantField()),
                ("overdue", cadence_app.models.fields.SpanField(null=True)),
                ("expires_at", cadence_app.models.fields.InstantField(null=True)),
                ("armed_at", cadence_app.models.fields.InstantField()),
                ("started_at", cadence_app.models.fields.InstantField(null=True)),
                ("finished_at", cadence_app.models.fields.InstantField(null=True)),
                ("key", cadence_app.models.fields.ExactCharField(max_length=255, null=True)),
                ("owner", cadence_app.models.fields.ExactCharField(max_length=255, null=True)),
                ("name", cadence_app.models.fields.ExactCharField(max_length=255, null=True)),
                (
                    "slot",
                    models.UUIDField(
                        help_text="A digest of the key, or of the owner and name.", null=True
                    ),
                ),
                ("max_wait", cadence_app.models.fields.SpanField(null=True)),
                (
                    "armings",
                    models.IntegerField(default=1, help_text="How often its key was armed."),
                ),
                ("attempt", models.IntegerField(default=0, help_text="Starts so far.")),
                ("failures", models.IntegerField(default=0, help_text="Attempts used up.")),
                ("max_attempts", models.IntegerField()),
                ("backoff", cadence_app.models.fields.SpanField()),
                (
                    "retries",
                    models.IntegerField(default=0, help_text="Celery's count of retry() calls."),
                ),
                (
                    "bounces",
                    models.IntegerField(
                        default=0, help_text="Returns by workers that lack the task."
                    ),
                ),
                (
                    "shared",
                    models.BooleanField(
                        default=False, help_text="It started in a batch with others."
                    ),
                ),
                (
                    "halted",
                    models.BooleanField(
                        default=False, help_text="Cancelled while running: no retry."
                    ),
                ),
                (
                    "suspect",
                    models.BooleanField(
                        default=False, help_text="Its lease was seen expired once."
                    ),
                ),
                ("worker", models.CharField(max_length=255, null=True)),
                ("reason", models.TextField(null=True)),
                ("traceback", models.TextField(null=True)),
                (
                    "history",
                    models.TextField(
                        help_text="Its latest unsuccessful attempts, in JSON.", null=True
                    ),
                ),
                ("parent_id", models.UUIDField(help_text="The call that armed it.", null=True)),
                (
                    "trail",
                    models.TextField(help_text="The tasks that led to it, in JSON.", null=True),
                ),
                (
                    "schedule_id",
                    models.UUIDField(help_text="The schedule that armed it.", null=True),
                ),
                (
                    "context",
                    models.TextField(help_text="Values carried to the run, in JSON.", null=True),
                ),
            ],
            options={
                "permissions": [("cancel_delayedcall", "Can cancel delayed call")],
                "default_permissions": ("view",),
                "indexes": [
                    cadence_app.models.indexes.SparseIndex(
                        fields=["region", "state", "wake_at"], name="cadence_wake"
                    ),
                    cadence_app.models.indexes.SparseIndex(
                        fields=["finished_at"], name="cadence_finished"
                    ),
                    cadence_app.models.indexes.SparseIndex(fields=["key"], name="cadence_key"),
                    cadence_app.models.indexes.SparseIndex(fields=["owner"], name="cadence_owner"),
                ],
                "constraints": [
                    cadence_app.models.indexes.SparseUnique(
                        fields=("slot", "lane"), name="cadence_one_call_per_key"
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            ("lane__isnull", True), ("wake_at__isnull", False), _connector="OR"
                        ),
                        name="cadence_live_calls_wake",
                    ),
                ],
            },
        ),
        migrations.RunPython(
            store_payloads_uncompressed,
            migrations.RunPython.noop,
            hints={"model_name": "delayedcall"},
        ),
    ]
