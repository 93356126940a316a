"""Keeps Cadence's own broker connections, which confirm where they can and never hang."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from celery import Celery

from cadence_app.brokers.base import Publisher, RedisPublisher
from cadence_app.celeryapp.message import BrokerDown, Rejected, TaskMessage
from cadence_app.celeryapp.registry import celery_app
from cadence_app.celeryapp.routing import driver
from cadence_app.core.forks import register_at_fork
lazy from cadence_app.brokers.rabbitmq import RabbitMQPublisher
lazy from cadence_app.brokers.sqs import SQSPublisher  # Only a project on SQS has boto3.

_idle: list[Publisher] = []
register_at_fork(after_in_child=_idle.clear)


def prepare() -> None:
    """Load the broker's transport, which takes longer than a caller may wait for a publish."""
    if not _idle:
        _idle.append(_new_publisher(celery_app()))


def publish(messages: Sequence[TaskMessage]) -> Rejected:
    """Return the messages that were not taken, each with the reason. Raises `BrokerDown`."""
    return _with_publisher(lambda publisher: publisher.publish(messages))


def overtakable(queue: str) -> int:
    """Return how many of a queue's messages might be delivered after one that is sent now."""
    return _with_publisher(lambda publisher: publisher.overtakable(queue))


def _with_publisher[T](action: Callable[[Publisher], T]) -> T:
    publisher = _take_publisher(celery_app())
    while True:
        reused, began = publisher.producer is not None, time.monotonic()
        try:
            publisher.open()
            result = action(publisher)
        except Exception as error:
            publisher.discard()
            # A connection that the broker closed while it lay idle fails at once, and only that
            # case is worth another try.
            if not reused or time.monotonic() > began + 1:
                raise BrokerDown(repr(error.__cause__ or error)) from error
            publisher = _new_publisher(publisher.app)
        else:
            _idle.append(publisher)
            return result


def _take_publisher(app: Celery) -> Publisher:
    with suppress(IndexError):
        while (publisher := _idle.pop()).app is not app:
            publisher.discard()
        return publisher
    return _new_publisher(app)


def _new_publisher(app: Celery) -> Publisher:
    match driver(app):
        case "amqp":
            return RabbitMQPublisher(app)
        case "redis":
            return RedisPublisher(app)
        case "sqs":
            return SQSPublisher(app)
    return Publisher(app)
