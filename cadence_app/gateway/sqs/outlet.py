"""Sends parcels on to their queues, ten in a request."""

from collections import defaultdict
from functools import lru_cache
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from cadence_app.brokers.base import NotTaken
from cadence_app.brokers.sqs import MESSAGE_FAULTS, requests
from cadence_app.core import clock
from cadence_app.gateway.parcel import Parcel, Refusals
from cadence_app.gateway.sqs import client

DATE = "x-delayd-date"
DEFAULT_GROUP = "delayd"


def text(value: str) -> dict[str, str]:
    return {"DataType": "String", "StringValue": value}


def for_fifo(queue: str, message_id: str, group: str | None) -> dict[str, str]:
    if not queue.endswith(".fifo"):
        return {}
    return {"MessageGroupId": group or DEFAULT_GROUP, "MessageDeduplicationId": message_id}


@lru_cache(maxsize=4096)
def _url(sqs: Any, account: str, queue: str) -> str:
    """With the account, so that a worker in another one does not send to a namesake there."""
    return str(sqs.get_queue_url(QueueName=queue, QueueOwnerAWSAccountId=account)["QueueUrl"])


def send(broker: str, parcels: list[Parcel]) -> Refusals:
    sqs, account = client.find(broker)
    by_queue: dict[str, list[Parcel]] = defaultdict(list)
    for parcel in parcels:
        by_queue[parcel.target].append(parcel)
    refusals: Refusals = []
    outage: Exception | None = None
    for queue, alike in by_queue.items():
        trouble = outage
        for request in requests(alike, lambda parcel: len(parcel.body)):
            try:
                if trouble is None:
                    refusals += _send(sqs, _url(sqs, account, queue), request)
                    continue
            except ClientError as error:
                trouble = NotTaken(f"The queue {queue!r} cannot be used: {error}")
            except BotoCoreError as error:
                trouble = outage = error
            refusals += [(parcel, trouble) for parcel in request]
    return refusals


def _send(sqs: Any, url: str, parcels: list[Parcel]) -> Refusals:
    now = clock.to_datetime(clock.now()).strftime("%Y-%m-%dT%H:%M:%SZ")
    entries = [
        {
            "Id": str(number),
            "MessageBody": parcel.body.decode(),
            "MessageAttributes": {DATE: text(now)},
            **for_fifo(parcel.target, parcel.id, parcel.routing_key),
        }
        for number, parcel in enumerate(parcels)
    ]
    try:
        failed = sqs.send_message_batch(QueueUrl=url, Entries=entries).get("Failed", ())
    except ClientError as error:
        if error.response["Error"].get("Code", "").rpartition(".")[2] not in MESSAGE_FAULTS:
            raise
        if len(parcels) == 1:
            return [(parcels[0], error)]
        # One of them, too large for this queue perhaps, has kept out them all.
        return [refusal for parcel in parcels for refusal in _send(sqs, url, [parcel])]
    return [(parcels[int(f["Id"])], NotTaken(f"{f['Code']}: {f.get('Message')}")) for f in failed]
