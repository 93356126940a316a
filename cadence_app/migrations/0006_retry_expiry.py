"""The expiry that a task gives to its own `retry()`."""

from importlib import import_module

from django.db import migrations

from cadence_app.models.fields import InstantField

AddNullField = import_module("cadence_app.migrations.0003_schedules").AddNullField


class Migration(migrations.Migration):
    dependencies = [("cadence_app", "0005_tenants")]

    operations = [
        AddNullField(
            "delayedcall",
            "retry_expires_at",
            InstantField(null=True, help_text="The expiry that retry() was given."),
        ),
    ]
