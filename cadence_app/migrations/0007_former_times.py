"""A schedule keeps its former times for as long as it owes occurrences of them."""

from importlib import import_module

from django.db import migrations, models

AddNullField = import_module("cadence_app.migrations.0003_schedules").AddNullField


class Migration(migrations.Migration):
    dependencies = [("cadence_app", "0006_retry_expiry")]

    operations = [
        AddNullField(
            "schedule",
            "former_times",
            models.TextField(null=True, help_text="Those it may still owe runs of, in JSON."),
        ),
    ]
