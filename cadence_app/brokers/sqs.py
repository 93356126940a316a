"""Publishes Celery messages to SQS, ten in a request.

kombu would make a request for each. So it encodes the messages and finds their queues as usual,
but on a channel whose boto3 client only collects what it is asked to send.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any
from uuid import uuid4

from kombu import Connection
from kombu.transport import SQS
from kombu.transport.SQS.exceptions import UndefinedQueueException

from cadence_app.brokers.base import NotTaken, Publisher, send_each, sender
from cadence_app.brokers.sqs_requests import (
    CLIENT_CONFIG,
    Entry,
    classify_errors,
    send_request,
    split_into_requests,
)
from cadence_app.celeryapp.message import Rejected, TaskMessage
from cadence_app.celeryapp.registry import CHORES

#: Each item is a boto3 client, and the arguments that kombu gave to its `send_message`.
type Collected = list[tuple[Any, dict[str, Any]]]


class CollectingClient:
    """Stands in for a boto3 client. It collects messages, and passes on every other request."""

    def __init__(self, client: Any, collected: Collected) -> None:
        self._client, self._collected = client, collected

    def send_message(self, **arguments: Any) -> None:
        self._collected.append((self._client, arguments))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)


class CollectingChannel(SQS.Channel):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.collected: Collected = []
        super().__init__(*args, **kwargs)

    def sqs(self, queue: str | None = None) -> CollectingClient:
        return CollectingClient(super().sqs(queue), self.collected)

    def forget_queue_urls(self) -> None:
        """kombu creates a deleted queue again only once it has forgotten the queue's URL."""
        self._queue_cache.clear()


@cache
def _collecting_transport(transport: Any) -> Any:
    """Extend the project's transport class, which may be its own subclass of kombu's."""
    channel = type("Channel", (CollectingChannel, transport.Channel), {})
    return type("Transport", (transport,), {"Channel": channel})


class SQSPublisher(Publisher):
    def new_connection(self, options: dict[str, Any]) -> Connection:
        config = CLIENT_CONFIG | (options.get("client-config") or {})
        self._transport = _collecting_transport(self.app.connection_for_write().get_transport_cls())
        return self.app.connection_for_write(
            transport=self._transport, transport_options=options | {"client-config": config}
        )

    def new_channel(self) -> Any:
        channel = super().new_channel()
        if isinstance(channel, CollectingChannel):
            return channel
        # On moving to a failover URL, kombu goes back to the transport that the URL names.
        return self._transport.Channel(channel.connection)

    def publish(self, messages: Sequence[TaskMessage]) -> Rejected:
        by_queue: dict[tuple[Any, str], list[Entry[TaskMessage]]] = defaultdict(list)
        send, channel = sender(self.app, self.producer), self.producer.channel

        def collect(message: TaskMessage) -> None:
            try:
                with self._queue_errors():
                    send(message)
            finally:
                for client, arguments in channel.collected:
                    url = arguments.pop("QueueUrl")
                    by_queue[client, url].append((message, arguments | _fifo_ids(url, message)))
                channel.collected.clear()

        rejected = send_each(messages, collect)
        for (client, url), entries in by_queue.items():
            for request in split_into_requests(entries, lambda entry: len(entry[1]["MessageBody"])):
                try:
                    rejected += send_request(client, url, request)
                except NotTaken as error:
                    rejected += [(message, error) for message, _ in request]
        if any(isinstance(error, NotTaken) for _, error in rejected):
            channel.forget_queue_urls()
        return rejected

    def overtakable(self, queue: str) -> int:
        """Count the whole queue: a standard one keeps no order, nor a FIFO one between groups."""
        with suppress(NotTaken), self._queue_errors():
            return int(self.producer.channel.queue_declare(queue).message_count)
        return 0

    @contextmanager
    def _queue_errors(self) -> Iterator[None]:
        """Raise `NotTaken` if kombu cannot find, create or measure a queue."""
        try:
            with classify_errors(invalid=NotTaken):
                yield
        except UndefinedQueueException as error:
            raise NotTaken(str(error)) from error
        except NotTaken:
            self.producer.channel.forget_queue_urls()
            raise


def _fifo_ids(url: str, message: TaskMessage) -> dict[str, str]:
    """Return the ids that replace kombu's when one of Cadence's messages goes to a FIFO queue."""
    if not (url.endswith(".fifo") and (message.call_ids or message.name in CHORES)):
        return {}
    # Under a fixed id, SQS would discard a retry, or a message that is sent again.
    unique = str(uuid4())
    if "MessageGroupId" in message.content.properties:
        return {"MessageDeduplicationId": unique}
    # In kombu's one group, a message that a worker holds for its time would hold back all others.
    return {"MessageDeduplicationId": unique, "MessageGroupId": unique}
