"""Tenants. Each table gains an empty column, and is not rewritten."""

from importlib import import_module

from django.db import migrations

from cadence_app.models.fields import ExactCharField

AddNullField = import_module("cadence_app.migrations.0003_schedules").AddNullField


class Migration(migrations.Migration):
    dependencies = [("cadence_app", "0004_admin")]

    operations = [
        AddNullField(
            model_name=model,
            name="tenant",
            field=ExactCharField(help_text="The tenant that stored it.", max_length=255, null=True),
        )
        for model in ("delayedcall", "schedule")
    ]
