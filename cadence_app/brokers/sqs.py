"""A connection to SQS, which sends ten messages a request. kombu itself sends one."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar
from uuid import uuid4

from botocore.exceptions import ClientError, ParamValidationError
from kombu.transport.SQS.exceptions import UndefinedQueueException

from cadence_app.brokers.base import TIMEOUT, NotTaken, Publisher, Unsendable, send_each, sender
from cadence_app.celeryapp.message import Rejected, TaskMessage
from cadence_app.celeryapp.registry import SWEEP

REQUEST_MESSAGES = 10
#: A quarter of what SQS allows, which leaves room for the messages' attributes.
REQUEST_BYTES = 262_144
#: botocore would wait a minute, five times over.
CLIENT = {
    "connect_timeout": TIMEOUT,
    "read_timeout": TIMEOUT,
    "retries": {"mode": "standard", "total_max_attempts": 2},
}
MESSAGE_FAULTS = {"BatchRequestTooLong", "InvalidMessageContents", "InvalidParameterValue"}

T = TypeVar("T")


class Entry(NamedTuple):
    letter: TaskMessage
    #: Arguments for `send_message`, but for the queue's URL.
    message: dict[str, Any]


class Tray:
    """Stands in for a boto3 client, and passes what kombu would send to `keep`."""

    def __init__(self, client: Any, keep: Callable[..., None]) -> None:
        self._client = client
        self.send_message = partial(keep, client)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)


class SQSPublisher(Publisher):
    def options(self, given: dict[str, Any]) -> dict[str, Any]:
        return given | {"client-config": CLIENT | (given.get("client-config") or {})}

    def channel(self) -> Any:
        channel = super().channel()
        client_for = channel.sqs
        channel.sqs = lambda queue=None: Tray(client_for(queue), self._keep)
        return channel

    def publish(self, letters: Sequence[TaskMessage]) -> Rejected:
        self._kept: dict[tuple[Any, str], list[Entry]] = defaultdict(list)
        send = sender(self.app, self.producer)

        def write(letter: TaskMessage) -> None:
            self._letter = letter
            # The only requests made here are about the queue.
            with self._judged(invalid=NotTaken):
                send(letter)

        returned = send_each(letters, write)
        for (client, url), entries in self._kept.items():
            for request in requests(entries, lambda entry: len(entry.message["MessageBody"])):
                returned += self._send(client, url, request)
        self._kept.clear()
        return returned

    def overtakable(self, queue: str) -> int:
        """A standard queue keeps no order, and nor does a FIFO queue between groups."""
        with suppress(NotTaken), self._judged(invalid=NotTaken):
            return int(self.producer.channel.queue_declare(queue).message_count)
        return 0

    def _keep(self, client: Any, /, **message: Any) -> None:
        url = message.pop("QueueUrl")
        letter = self._letter
        if url.endswith(".fifo") and (letter.call_ids or letter.name == SWEEP):
            # Under a fixed id, SQS would discard a retry, or a message sent again.
            message["MessageDeduplicationId"] = unique = str(uuid4())
            if "MessageGroupId" not in letter.content.properties:
                # In kombu's one group, a message held for its time would hold back all others.
                message["MessageGroupId"] = unique
        self._kept[client, url].append(Entry(letter, message))

    def _send(self, client: Any, url: str, entries: list[Entry]) -> Rejected:
        """What a request for several does not take goes singly, to be judged on its own."""
        if len(entries) > 1:
            numbered = [{"Id": str(n), **entry.message} for n, entry in enumerate(entries)]
            try:
                with suppress(Unsendable), self._judged():
                    answer = client.send_message_batch(QueueUrl=url, Entries=numbered)
                    entries = [entries[int(failed["Id"])] for failed in answer.get("Failed", ())]
            except NotTaken as error:
                return [(entry.letter, error) for entry in entries]
        returned: Rejected = []
        for letter, message in entries:
            try:
                with self._judged():
                    client.send_message(QueueUrl=url, **message)
            except (NotTaken, Unsendable) as error:
                returned.append((letter, error))
        return returned

    @contextmanager
    def _judged(self, invalid: type[Exception] = Unsendable) -> Iterator[None]:
        """Tells a fault of the message from one of its queue, and lets one of SQS through."""
        try:
            yield
        except ParamValidationError as error:
            raise invalid(str(error)) from error
        except UndefinedQueueException as error:
            raise NotTaken(str(error)) from error
        except ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500:
                raise
            if error.response["Error"].get("Code") in MESSAGE_FAULTS:
                raise invalid(str(error)) from error
            # If the queue was deleted, kombu creates it again only once it has forgotten its URL.
            self.connection.transport._queue_cache.clear()
            raise NotTaken(str(error)) from error


def requests[T](entries: list[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    request: list[T] = []
    total = 0
    for entry in entries:
        size = size_of(entry)
        if request and (len(request) == REQUEST_MESSAGES or total + size > REQUEST_BYTES):
            yield request
            request, total = [], 0
        request.append(entry)
        total += size
    if request:
        yield request
