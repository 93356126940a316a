"""The site's web process, without the HTTP: it arms and cancels when a deployment asks."""

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from types import SimpleNamespace
from typing import Any
from uuid import UUID

from celery import current_app
from celery.canvas import Signature
from django.db import Error, connection
from django.db.models import Count

import cadence_app
from cadence_app.models import DelayedCall, Schedule
from harness.site import tasks, transactions
from harness.site.celery import allow_for_a_slow_machine
from harness.site.models import Document


class Caller:
    """Each thread that talks to it has a database connection of its own."""

    def __init__(self) -> None:
        allow_for_a_slow_machine()

    def delay(
        self,
        task: str,
        *args: object,
        kwargs: Mapping[str, object] | None = None,
        options: Mapping[str, object] | None = None,
        **how: Any,
    ) -> SimpleNamespace:
        signature = Signature(task, args, kwargs, dict(options or {}))
        how = {"overdue": None, **how}
        call = cadence_app.delay(signature, **how)
        return SimpleNamespace(id=call.id, due=call.due_at.timestamp(), created=call.created)

    def delay_as(self, tenant: str | None, task: str, *args: object, **how: Any) -> None:
        tasks.tenant.set(tenant)
        self.delay(task, *args, **how)

    def delay_many(
        self,
        task: str,
        arguments: Iterable[Sequence[object]],
        options: Mapping[str, object] | None = None,
        **how: Any,
    ) -> int:
        how = {"overdue": None, **how}
        signatures = (Signature(task, args, {}, dict(options or {})) for args in arguments)
        delays = (cadence_app.Delay(signature, **how) for signature in signatures)
        return cadence_app.delay_many(delays)

    def schedule(self, task: str, arguments: Iterable[Sequence[Any]], **how: Any) -> None:
        """One for each list of arguments, whose first is also its key."""
        for args in arguments:
            cadence_app.schedule(Signature(task, args), key=args[0], **how)

    def unschedule(self, prefix: str) -> int:
        return Schedule.objects.filter(key__startswith=prefix).unschedule()

    def occurrences(self) -> list[tuple[str, float, str]]:
        calls = DelayedCall.objects.filter(occurs_at__isnull=False).order_by("occurs_at")
        return [(str(call.key), call.occurs_at.timestamp(), call.state) for call in calls]

    def send_plain(self, task: str, *args: object, **kwargs: object) -> None:
        """Celery's own `.delay()`."""
        current_app.tasks[task].delay(*args, **kwargs)

    def cancel(self, *args: Any, **kwargs: Any) -> bool:
        return cadence_app.cancel(*args, **kwargs)

    def cancel_at(self, moment: float, call: UUID) -> bool:
        time.sleep(max(0, moment - time.time()))
        return cadence_app.cancel(call)

    def reschedule(self, call: UUID, at: datetime) -> bool:
        return cadence_app.reschedule(call, at=at)

    def row(self, call: UUID) -> DelayedCall:
        return DelayedCall.objects.get(pk=call)

    def states(self) -> dict[str, int]:
        return dict(DelayedCall.objects.values_list("state").annotate(Count("pk")))

    def cancel_all(self, **lookups: object) -> int:
        return DelayedCall.objects.filter(**lookups).cancel()

    def labels(self, most: int | None = None, **lookups: object) -> dict[str, UUID]:
        calls = DelayedCall.objects.filter(**lookups).values_list("payload", "pk")[:most]
        return {json.loads(payload)[0][0]: pk for payload, pk in calls}

    def run_all_now(self) -> int:
        return DelayedCall.objects.run_now()

    def ids(self, count: int) -> list[UUID]:
        """The first that were armed."""
        return list(DelayedCall.objects.order_by("pk").values_list("pk", flat=True)[:count])

    def overwrite(self, call: UUID, **columns: object) -> None:
        DelayedCall._base_manager.filter(pk=call).update(**columns)

    def begin(self) -> None:
        transactions.begin()

    def commit(self) -> None:
        transactions.commit()

    def rollback(self) -> None:
        transactions.rollback()

    def reconnect(self) -> bool:
        """Drop the connection, as the end of a request does; say whether a new one works."""
        connection.close()
        try:
            Document.objects.exists()
        except Error:
            return False
        return True

    def tables(self) -> list[str]:
        return connection.introspection.table_names()

    def write_document(self, pk: int, text: str) -> None:
        Document(pk=pk, text=text).save()

    def delete_document(self, pk: int) -> None:
        Document.objects.get(pk=pk).delete()

    def arm_on_document(self, pk: int, task: str, *args: object, **how: Any) -> UUID:
        delays = Document.objects.get(pk=pk).delays
        call: UUID = delays.arm(Signature(task, args), name=task, overdue=None, **how).id
        return call
