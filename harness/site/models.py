from typing import ClassVar

from django.db import models

from cadence_app import HasDelays


class Document(HasDelays, models.Model):
    text: "models.TextField[str, str]" = models.TextField()

    objects: ClassVar[models.Manager["Document"]] = models.Manager()
