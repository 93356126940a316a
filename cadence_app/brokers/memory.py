"""A broker within the process, for timelines and for `task_always_eager`."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from kombu import serialization

from cadence_app.brokers.base import send_each, sender
from cadence_app.celeryapp.message import Rejected, TaskMessage
from cadence_app.celeryapp.registry import celery_app
from cadence_app.core import clock


@dataclass(frozen=True, eq=False, kw_only=True)
class Message:
    """A message as a worker would receive it."""

    headers: dict[str, Any]
    #: Its arguments, keyword arguments and callbacks, after a trip through its serialiser.
    body: Any
    routing_key: str
    priority: int | None

    @property
    def task(self) -> str:
        return str(self.headers["task"])

    @property
    def eta(self) -> int:
        eta = self.headers["eta"]
        return clock.instant(datetime.fromisoformat(eta)) if eta else clock.EARLIEST


class MemoryBroker:
    """Stands in for kombu's producer, and keeps what is published."""

    def __init__(self) -> None:
        self.messages: list[Message] = []

    def send(self, messages: Sequence[TaskMessage]) -> Rejected:
        """Publish messages through Celery, as a real broker's publisher does."""
        return send_each(messages, sender(celery_app(), self))

    def publish(self, body: Any, *, headers: dict[str, Any], **options: Any) -> None:
        if "task" not in headers:
            return  # A monitoring event.
        kind, encoding, data = serialization.dumps(body, options["serializer"])
        message = Message(
            headers=headers,
            body=serialization.loads(data, kind, encoding, accept=[kind]),
            routing_key=options["routing_key"],
            priority=options.get("priority"),
        )
        self.messages.append(message)
