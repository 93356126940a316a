from typing import ClassVar

from django.db import models

from cadence_app import HasDelays


class Owner(HasDelays, models.Model):
    objects: ClassVar[models.Manager[Owner]] = models.Manager()
