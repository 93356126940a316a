from typing import ClassVar

from django.db import models

from cadence_app import HasDelays


class Document(HasDelays, models.Model):
    # Tests choose the key, and MongoDB has no AutoField.
    id: models.BigIntegerField[int, int] = models.BigIntegerField(primary_key=True)
    text: models.TextField[str, str] = models.TextField()

    objects: ClassVar[models.Manager[Document]] = models.Manager()
