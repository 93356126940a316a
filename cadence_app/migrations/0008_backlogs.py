"""Backlogs. The tables gain empty columns, and are not rewritten."""

from importlib import import_module

from django.db import migrations, models

from cadence_app.models.fields import ExactCharField

AddNullField = import_module("cadence_app.migrations.0003_schedules").AddNullField
STATES = [
    "pending",
    "sent",
    "queued",
    "running",
    "done",
    "refused",
    "failed",
    "cancelled",
    "dropped",
    "skipped",
]


class Migration(migrations.Migration):
    dependencies = [("cadence_app", "0007_former_times")]

    operations = [
        *(
            AddNullField(
                model,
                "partition",
                ExactCharField(
                    help_text="Partitions take turns in a backlog.", max_length=255, null=True
                ),
            )
            for model in ("delayedcall", "schedule")
        ),
        AddNullField(
            "delayedcall",
            "shelf",
            models.BigIntegerField(help_text="Set only while it is queued.", null=True),
        ),
        AddNullField(
            "delayedcall",
            "turn",
            ExactCharField(help_text="Its partition, or tenant.", max_length=255, null=True),
        ),
        AddNullField(
            "delayedcall",
            "sliced",
            models.BooleanField(
                help_text="It started in a slice, and may not have run.", null=True
            ),
        ),
        migrations.AlterField(
            "delayedcall",
            "state",
            models.CharField(choices=[(state, state.title()) for state in STATES], max_length=9),
        ),
    ]
