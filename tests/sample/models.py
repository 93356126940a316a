import uuid

from django.conf import settings
from django.db import connection, models
from django.utils.module_loading import import_string

from cadence_app import HasDelays


class Folder(models.Model):
    pass


class Document(HasDelays, models.Model):
    folder = models.ForeignKey(Folder, models.CASCADE, null=True)
    text = models.TextField(default="")


class Draft(Document):
    class Meta:
        proxy = True


class Contract(Document):
    pass


class Token(HasDelays, models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)


class Scan(Document):
    number = models.IntegerField(primary_key=True, default=77)


class Label(models.Model):
    label_id = import_string(settings.DEFAULT_AUTO_FIELD)(primary_key=True)


class Labelled(Label, Document):
    pass


class TimedLabel(HasDelays, Label):
    class Meta:
        proxy = True


class Reading(HasDelays, models.Model):
    if connection.vendor != "mongodb":  # Its backend has no composite keys.
        pk = models.CompositePrimaryKey("at", "value")
    at = models.DateTimeField(primary_key=connection.vendor == "mongodb")
    value = models.DecimalField(max_digits=5, decimal_places=2)


class Reminder(models.Model):
    call = models.ForeignKey("cadence_app.DelayedCall", models.DO_NOTHING, db_constraint=False)


class Locker(HasDelays, models.Model):
    locker_id = import_string(settings.DEFAULT_AUTO_FIELD)(primary_key=True)


class LockedToken(Token, Locker):
    pass


class Shelf(models.Model):
    pass


class Book(HasDelays, models.Model):
    BY_DATABASE = hasattr(models, "DB_CASCADE") and connection.vendor != "mongodb"
    shelf = models.ForeignKey(Shelf, models.DB_CASCADE if BY_DATABASE else models.CASCADE)
