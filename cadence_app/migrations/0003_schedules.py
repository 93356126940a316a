"""Schedules. The table of calls gains two empty columns, and is not rewritten."""

from typing import Any

from django.db import migrations, models

from cadence_app.models.fields import ExactCharField, IdField, InstantField, SpanField
from cadence_app.models.indexes import SparseIndex


class AddNullField(migrations.AddField):
    def database_forwards(
        self, app_label: str, schema_editor: Any, *states: Any, **more: Any
    ) -> None:
        # MongoDB's backend would write a null into every document, which a missing field is already.
        if schema_editor.connection.vendor != "mongodb":
            super().database_forwards(app_label, schema_editor, *states, **more)


def adapt(apps: Any, schema_editor: Any) -> None:
    if schema_editor.connection.vendor == "mysql":
        adapt_mysql(schema_editor)


def adapt_mysql(schema_editor: Any) -> None:
    exact = "nopad_bin" if schema_editor.connection.mysql_is_mariadb else "0900_bin"
    schema_editor.execute(
        "ALTER TABLE cadence_app_schedule ENGINE = InnoDB, ROW_FORMAT = DYNAMIC,"
        f" CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_{exact}"
    )


class Migration(migrations.Migration):
    dependencies = [
        ("cadence_app", "0002_mysql_and_mongodb"),
    ]

    operations = [
        AddNullField(
            model_name="delayedcall",
            name="occurs_at",
            field=InstantField(help_text="Its time in that schedule, even on a retry.", null=True),
        ),
        AddNullField(
            model_name="delayedcall",
            name="trace",
            field=models.TextField(
                help_text="The span that armed it, as W3C's traceparent.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="delayedcall",
            name="state",
            field=models.CharField(
                choices=[
                    ("pending", "Pending"),
                    ("sent", "Sent"),
                    ("running", "Running"),
                    ("done", "Done"),
                    ("refused", "Refused"),
                    ("failed", "Failed"),
                    ("cancelled", "Cancelled"),
                    ("dropped", "Dropped"),
                    ("skipped", "Skipped"),
                ],
                max_length=9,
            ),
        ),
        migrations.CreateModel(
            name="Schedule",
            fields=[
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
                    "context",
                    models.TextField(help_text="Values carried to the run, in JSON.", null=True),
                ),
                ("id", IdField(db_column="_id", editable=False, primary_key=True, serialize=False)),
                ("key", ExactCharField(max_length=255, null=True)),
                ("owner", ExactCharField(max_length=255, null=True)),
                ("name", ExactCharField(max_length=255, null=True)),
                ("region", models.SmallIntegerField(default=0)),
                ("cron", models.CharField(max_length=255, null=True)),
                ("zone", models.CharField(max_length=255, null=True)),
                ("every", SpanField(help_text="For a pulse, its cycle.", null=True)),
                (
                    "intervals",
                    models.IntegerField(help_text="The parts of a pulse's cycle.", null=True),
                ),
                ("anchor", InstantField(help_text="What `every` counts from.", null=True)),
                ("expires_at", InstantField(null=True)),
                (
                    "missed",
                    models.CharField(
                        choices=[("drop", "Drop"), ("latest", "Latest"), ("catch_up", "Catch Up")],
                        max_length=8,
                    ),
                ),
                (
                    "overlap",
                    models.CharField(choices=[("skip", "Skip"), ("queue", "Queue")], max_length=5),
                ),
                ("overdue", SpanField(null=True)),
                (
                    "overdue_given",
                    models.BooleanField(help_text="Otherwise `overdue` follows the policy."),
                ),
                ("max_attempts", models.IntegerField()),
                ("backoff", SpanField()),
                (
                    "state",
                    models.CharField(
                        choices=[("active", "Active"), ("paused", "Paused"), ("ended", "Ended")],
                        max_length=6,
                    ),
                ),
                ("reason", models.TextField(help_text="Why it ended.", null=True)),
                (
                    "next_at",
                    InstantField(
                        help_text="The first occurrence that is not armed yet.", null=True
                    ),
                ),
                (
                    "wake_at",
                    InstantField(help_text="When the sweep must next look at it.", null=True),
                ),
                (
                    "last_id",
                    IdField(help_text="The last call armed with its present values.", null=True),
                ),
                ("busy_since", InstantField(help_text="When it began to catch up.", null=True)),
                ("revision", models.IntegerField(default=0)),
                ("created_at", InstantField()),
                ("ended_at", InstantField(null=True)),
                (
                    "declared_at",
                    InstantField(help_text="When the process that wrote it started.", null=True),
                ),
                (
                    "seen_at",
                    InstantField(
                        help_text="When a sweep last found it in its own code.", null=True
                    ),
                ),
            ],
            options={
                "default_permissions": ("view",),
                "indexes": [
                    SparseIndex(fields=["region", "wake_at"], name="cadence_schedule_wake"),
                    SparseIndex(fields=["ended_at"], name="cadence_schedule_ended"),
                    SparseIndex(fields=["seen_at"], name="cadence_schedule_seen"),
                    SparseIndex(fields=["key"], name="cadence_schedule_key"),
                    SparseIndex(fields=["owner"], name="cadence_schedule_owner"),
                ],
            },
        ),
        migrations.RunPython(
            adapt, migrations.RunPython.noop, atomic=False, hints={"model_name": "schedule"}
        ),
    ]
