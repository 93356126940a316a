"""Named moments through which sweeps, workers and health agree without a leader."""

from typing import Any

from django.db import models

from cadence_app.core import clock
from cadence_app.models.fields import InstantField


class MarkQuerySet(models.QuerySet["Mark"]):
    def put(self, name: str, at: int, value: int | None = None) -> None:
        if not self.filter(name=name).update(at=at, value=value):
            self.get_or_create(name=name, defaults={"at": at, "value": value})

    def take(self, name: str, every: int) -> bool:
        """Move the mark to now, unless anyone did so within `every`.

        Return whether it moved, which is true for only one of several callers.
        """
        now = clock.now()
        # A mark far in the future was left by a fast clock, and must not block the others.
        old = models.Q(at__lte=now - every) | models.Q(at__gt=now + every)
        if self.filter(old, name=name).update(at=now):
            return True
        return self.get_or_create(name=name, defaults={"at": now})[1]

    def when(self, name: str) -> int | None:
        at = self.filter(name=name).values_list("at", flat=True).first()
        return at and clock.instant(at)


class Mark(models.Model):
    """A named moment, such as `sweep:0`, the last sweep of region 0.

    Any mark but the gateway's record of a cancel can be lost without harm.
    """

    name = models.CharField(primary_key=True, db_column="_id", max_length=300)
    at = InstantField()
    value = models.BigIntegerField(null=True)

    objects = MarkQuerySet.as_manager()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name

    @classmethod
    def check(cls, **kwargs: Any) -> list[Any]:
        """Drop Django's warning about keys over 255 characters, as InnoDB has room for 768."""
        return [message for message in super().check(**kwargs) if message.id != "mysql.W003"]
