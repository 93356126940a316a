"""Keeps Cadence's own broker connections, which confirm where they can and never hang."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Protocol

from celery import Celery

from cadence_app.brokers.base import Publisher, RedisPublisher
from cadence_app.celeryapp.message import BrokerDown, Rejected, TaskMessage
from cadence_app.celeryapp.registry import celery_app
from cadence_app.celeryapp.routing import driver
from cadence_app.core.forks import register_at_fork
lazy from cadence_app.brokers.rabbitmq import RabbitMQPublisher
lazy from cadence_app.brokers.sqs import SQSPublisher  # Only a project on SQS has boto3.

#: A connection that the broker closed while it lay idle fails within this time.
STALE_SECONDS = 1

_idle: dict[Celery, list[Publisher]] = defaultdict(list)
register_at_fork(after_in_child=_idle.clear)


def prepare() -> None:
    """Load the broker's transport, which takes longer than a caller may wait for a publish."""
    if not _idle[app := celery_app()]:
        _new_publisher(app)


def publish(messages: Sequence[TaskMessage]) -> Rejected:
    """Return the messages that were not taken, each with the reason. Raises `BrokerDown`."""
    return _with_publisher(lambda publisher: publisher.publish(messages))


def overtakable(queue: str) -> int:
    """Return how many of a queue's messages might be delivered after one that is sent now."""
    return _with_publisher(lambda publisher: publisher.overtakable(queue))


class Discardable(Protocol):
    def discard(self) -> None: ...


def with_connection[C: Discardable, T](
    idle: list[C], connect: Callable[[], C], action: Callable[[C], T]
) -> T:
    """Run the action on an idle connection or a new one, and then leave that in `idle`.

    A connection that fails is discarded. If it had gone stale, the action runs again on a new one.
    """
    reused = None
    with suppress(IndexError):
        reused = idle.pop()
    while True:
        connection, began = reused or connect(), time.monotonic()
        try:
            result = action(connection)
        except Exception:
            connection.discard()
            if reused is None or time.monotonic() > began + STALE_SECONDS:
                raise
            reused = None
        else:
            idle.append(connection)
            return result


def _with_publisher[T](action: Callable[[Publisher], T]) -> T:
    def open_and_act(publisher: Publisher) -> T:
        publisher.open()
        return action(publisher)

    app = celery_app()
    try:
        return with_connection(_idle[app], partial(_new_publisher, app), open_and_act)
    except Exception as error:
        raise BrokerDown(repr(error.__cause__ or error)) from error


def _new_publisher(app: Celery) -> Publisher:
    match driver(app):
        case "amqp":
            return RabbitMQPublisher(app)
        case "redis":
            return RedisPublisher(app)
        case "sqs":
            return SQSPublisher(app)
    return Publisher(app)
