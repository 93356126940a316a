"""Sends messages to SQS ten in a request, and classifies its errors.

Both Celery's messages and the gateway's go through here.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from botocore.exceptions import ClientError, ParamValidationError

from cadence_app.brokers.base import TIMEOUT, NotTaken, Unsendable

REQUEST_MESSAGES = 10
#: This is a quarter of what SQS allows, which leaves room for the messages' attributes.
REQUEST_BYTES = 262_144
#: By default botocore would wait a minute, five times over.
CLIENT_CONFIG = {
    "connect_timeout": TIMEOUT,
    "read_timeout": TIMEOUT,
    "retries": {"mode": "standard", "total_max_attempts": 2},
}
#: These error codes blame the message and not its queue.
MESSAGE_FAULTS = {"BatchRequestTooLong", "InvalidMessageContents", "InvalidParameterValue"}

#: A message, and the arguments of boto3's `send_message` for it, without the queue's URL.
type Entry[T] = tuple[T, dict[str, Any]]


def split_into_requests[T](messages: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Yield the messages in order, as many at a time as one request may hold."""
    request: list[T] = []
    total = 0
    for message in messages:
        size = size_of(message)
        if request and (len(request) == REQUEST_MESSAGES or total + size > REQUEST_BYTES):
            yield request
            request, total = [], 0
        request.append(message)
        total += size
    if request:
        yield request


def send_request[T](
    client: Any, url: str, entries: Sequence[Entry[T]]
) -> list[tuple[T, Exception]]:
    """Send the entries in one request, and return the messages that were not taken.

    What a batch does not deliver is sent singly, so that each message gets its own error. Raise
    `NotTaken` if the queue refuses the whole batch, and botocore's error if SQS itself fails.
    """
    if len(entries) > 1:
        numbered = [{"Id": str(n), **arguments} for n, (_, arguments) in enumerate(entries)]
        with suppress(Unsendable), classify_errors():
            response = client.send_message_batch(QueueUrl=url, Entries=numbered)
            entries = [entries[int(failed["Id"])] for failed in response.get("Failed", ())]
    rejected: list[tuple[T, Exception]] = []
    for message, arguments in entries:
        try:
            with classify_errors():
                client.send_message(QueueUrl=url, **arguments)
        except (NotTaken, Unsendable) as error:
            rejected.append((message, error))
    return rejected


@contextmanager
def classify_errors(invalid: type[Exception] = Unsendable) -> Iterator[None]:
    """Raise `invalid` for a fault in the request, and `NotTaken` for a fault of its queue.

    A fault of SQS itself is raised unchanged.
    """
    try:
        yield
    except ParamValidationError as error:
        raise invalid(str(error)) from error
    except ClientError as error:
        if error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500:
            raise
        # Some codes come with the prefix "AWS.SimpleQueueService.".
        code = error.response["Error"].get("Code", "").rpartition(".")[2]
        raise (invalid if code in MESSAGE_FAULTS else NotTaken)(str(error)) from error
