"""`HasDelays` adds `.delays` and no column. Deleting an instance ends its calls and schedules."""

import random
from datetime import timedelta

from django.db import models
from django.urls import reverse

from cadence_app import HasDelays

BUCKETS = 24 * 60


def any_bucket() -> int:
    return random.randrange(BUCKETS)


class Customer(HasDelays, models.Model):
    email = models.EmailField()
    followed_up = models.BooleanField(default=False)
    spent = models.DecimalField(max_digits=12, decimal_places=2, default=0)
    #: What a pulse slices by. MongoDB's primary keys are not numbers.
    bucket = models.PositiveSmallIntegerField(default=any_bucket, db_index=True)

    def __str__(self) -> str:
        return self.email


class Order(HasDelays, models.Model):
    class Status(models.TextChoices):
        PENDING = "pending"
        APPROVED = "approved"
        LAPSED = "lapsed"

    customer = models.ForeignKey(Customer, models.CASCADE, related_name="orders")
    amount = models.DecimalField(max_digits=12, decimal_places=2)
    status = models.CharField(max_length=8, choices=Status, default=Status.PENDING)
    deadline = models.DateTimeField()
    closed_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return f"Order {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("order", args=[self.pk])

    @property
    def lapsed_late_by_ms(self) -> float | None:
        if self.status != self.Status.LAPSED or self.closed_at is None:
            return None
        return (self.closed_at - self.deadline) / timedelta(milliseconds=1)


class Invoice(HasDelays, models.Model):
    order = models.OneToOneField(Order, models.CASCADE, related_name="invoice")
    paid = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"Invoice {self.pk}"
