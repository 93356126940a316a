from django.db import models

from cadence_app import HasDelays


class Visit(HasDelays, models.Model):
    patient = models.TextField()
