"""Looking into a broker's queues, whichever broker it is."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import kombu
from amqp.exceptions import NotFound

from harness.servers import SQS, RabbitMQ, Server

DELETE_QUEUES = """
[{ok, _} = rabbit_amqqueue:delete(Queue, false, false, <<"guest">>)
 || Queue <- rabbit_amqqueue:list(), not rabbit_amqqueue:is_exclusive(Queue)]
"""
"""Exclusive queues are left out, as they go with their connections."""


@contextmanager
def channel_of(broker: Server) -> Iterator[Any]:
    options = broker.celery.get("broker_transport_options", {})
    with kombu.Connection(broker.url, transport_options=options) as connection:
        yield connection.default_channel


def depth(broker: Server, queue: str = "celery") -> int:
    """How many messages wait in the queue, leaving out those that a worker holds."""
    with channel_of(broker) as channel:
        if not isinstance(broker, RabbitMQ):
            return int(channel._size(queue))
        try:
            return int(channel.queue_declare(queue, passive=True).message_count)
        except NotFound:
            return 0


def take(broker: Server, queue: str = "celery") -> list[kombu.Message]:
    """Remove and return the messages that wait in the queue."""
    count = depth(broker, queue)
    with channel_of(broker) as channel:
        messages = [channel.basic_get(queue) for _ in range(count)]
        for message in messages:
            channel.basic_ack(message.delivery_tag)
    return messages


def remove_all(broker: RabbitMQ | SQS) -> None:
    """Leave it with no queues, in less time than it takes to start another."""
    if isinstance(broker, SQS):
        client = broker.client()
        for url in client.list_queues().get("QueueUrls", []):
            client.delete_queue(QueueUrl=url)
        return
    broker.evaluate(DELETE_QUEUES)
