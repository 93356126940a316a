"""Sends stored messages on to their SQS queues."""

from collections import defaultdict
from email.utils import format_datetime
from functools import lru_cache
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from cadence_app.brokers.base import NotTaken
from cadence_app.brokers.sqs_requests import Entry, send_request, split_into_requests
from cadence_app.core import clock
from cadence_app.gateway.sqs import client
from cadence_app.gateway.stored_message import Rejected, StoredMessage

DATE_ATTRIBUTE = "x-delayd-date"
DEFAULT_GROUP = "delayd"


def string_attribute(value: str) -> dict[str, str]:
    return {"DataType": "String", "StringValue": value}


def fifo_arguments(queue: str, message_id: str, group: str | None) -> dict[str, str]:
    """Return the extra arguments that `send_message` needs if the queue is FIFO."""
    if not queue.endswith(".fifo"):
        return {}
    return {"MessageGroupId": group or DEFAULT_GROUP, "MessageDeduplicationId": message_id}


@lru_cache(maxsize=4096)
def _queue_url(sqs: Any, account: str, queue: str) -> str:
    """Name the account, so that a worker in another one does not find a namesake queue there."""
    return str(sqs.get_queue_url(QueueName=queue, QueueOwnerAWSAccountId=account)["QueueUrl"])


def send(broker: str, messages: list[StoredMessage]) -> Rejected:
    """Send the messages to the broker of that name, and return those that it did not take.

    Once a queue or SQS itself has failed, the remaining messages for it are not tried.
    """
    sqs, account = client.find(broker)
    by_queue: dict[str, list[StoredMessage]] = defaultdict(list)
    for message in messages:
        by_queue[message.target].append(message)
    rejected: Rejected = []
    outage: Exception | None = None
    for queue, queued in by_queue.items():
        failure = outage
        for request in split_into_requests(queued, lambda message: len(message.body)):
            try:
                if failure is None:
                    url = _queue_url(sqs, account, queue)
                    rejected += send_request(sqs, url, _entries(request))
                    continue
            except (NotTaken, ClientError) as error:
                failure = NotTaken(f"The queue {queue!r} cannot be used: {error}")
            except BotoCoreError as error:
                failure = outage = error
            rejected += [(message, failure) for message in request]
    return rejected


def _entries(messages: list[StoredMessage]) -> list[Entry[StoredMessage]]:
    # This is Go's RFC1123Z. `strftime` would name the day and month in the process's locale.
    now = format_datetime(clock.to_datetime(clock.now()))
    return [
        (
            message,
            {
                "MessageBody": message.body.decode(),
                "MessageAttributes": {DATE_ATTRIBUTE: string_attribute(now)},
                **fifo_arguments(message.target, message.id, message.routing_key),
            },
        )
        for message in messages
    ]
