import uuid

from django.db import models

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
