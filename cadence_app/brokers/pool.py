"""Publishes on connections of Cadence's own, which confirm where they can and never hang."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from celery import Celery
from django.utils.module_loading import import_string

from cadence_app.brokers import memory
from cadence_app.brokers.base import REFUSED as REFUSED
from cadence_app.brokers.base import Publisher, send_each, sender
from cadence_app.celeryapp.message import BrokerDown, Rejected, TaskMessage
from cadence_app.celeryapp.registry import celery_app
from cadence_app.celeryapp.routing import driver

T = TypeVar("T")

#: By name, since only a project on SQS has boto3.
OUTLETS = {
    "amqp": "rabbitmq.RabbitMQPublisher",
    "redis": "base.RedisPublisher",
    "sqs": "sqs.SQSPublisher",
}


_idle: list[Publisher] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def prepare() -> None:
    """Load the transport, which takes longer than a publish may."""
    if not _idle:
        _idle.append(_new_outlet(celery_app()))


def publish(letters: Sequence[TaskMessage]) -> Rejected:
    """Returns the letters that were not taken, each with the reason. Raises `BrokerDown`."""
    if memory.timeline_broker:
        return send_each(letters, sender(celery_app(), memory.timeline_broker))
    if memory.eager():
        return _run_here(letters)
    return _connected(lambda outlet: outlet.publish(letters))


def overtakable(queue: str) -> int:
    """How many of the queue's messages might be delivered after one that is sent now."""
    if memory.timeline_broker or memory.eager():
        return 0
    return _connected(lambda outlet: outlet.overtakable(queue))


def _connected[T](action: Callable[[Publisher], T]) -> T:
    outlet = _outlet(celery_app())
    while True:
        reused, began = outlet.producer is not None, time.monotonic()
        try:
            outlet.open()
            result = action(outlet)
        except Exception as error:
            outlet.discard()
            # A connection that the broker closed while it lay idle fails at once.
            if not reused or time.monotonic() > began + 1:
                raise BrokerDown(repr(error.__cause__ or error)) from error
            outlet = _new_outlet(outlet.app)
        else:
            _idle.append(outlet)
            return result


def _outlet(app: Celery) -> Publisher:
    with suppress(IndexError):
        while (outlet := _idle.pop()).app is not app:
            outlet.discard()
        return outlet
    return _new_outlet(app)


def _new_outlet(app: Celery) -> Publisher:
    name = OUTLETS.get(driver(app), "base.Publisher")
    kind: type[Publisher] = import_string(f"cadence_app.brokers.{name}")
    return kind(app)


def _run_here(letters: Sequence[TaskMessage]) -> Rejected:
    from cadence_app.worker.inline import deliver  # The worker's side imports this one.

    here = memory.LocalBroker()
    returned = send_each(letters, sender(celery_app(), here))
    for message in here.messages:
        deliver(message)
    return returned
