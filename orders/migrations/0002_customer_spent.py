from django.db import migrations, models

import orders.models


class Migration(migrations.Migration):
    dependencies = [
        ("orders", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="customer",
            name="bucket",
            field=models.PositiveSmallIntegerField(db_index=True, default=orders.models.any_bucket),
        ),
        migrations.AddField(
            model_name="customer",
            name="spent",
            field=models.DecimalField(decimal_places=2, default=0, max_digits=12),
        ),
    ]
