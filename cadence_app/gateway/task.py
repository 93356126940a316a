"""The worker's side: the batched target that sends messages on."""

from collections import defaultdict
from importlib import import_module
from typing import Any

from celery import Task, shared_task

from cadence_app.celeryapp import routing
from cadence_app.gateway import parcel
from cadence_app.gateway.parcel import Parcel, Refusals
from cadence_app.tasks import OWN
from cadence_app.worker.batch import BatchedCall


class OnOwnQueue(Task):
    def _get_exec_options(self) -> dict[str, Any]:
        """Every worker consumes it, whatever its --queues. A `queue` attribute is deprecated."""
        return {**super()._get_exec_options(), "queue": routing.own_queue()}


@shared_task(
    name="cadence_app.gateway",
    base=OnOwnQueue,
    batch_size=1000,
    unchained=True,
    carries_context=False,
    **OWN,
)
def forward(calls: list[BatchedCall]) -> None:
    """It never raises, since the whole batch would then be sent again."""
    by_broker: dict[str, dict[BatchedCall, Parcel]] = defaultdict(dict)
    for call in calls:
        try:
            read = parcel.read(call.kwargs)
        except (KeyError, TypeError, ValueError) as error:
            call.fail(error)
        else:
            by_broker[read.broker][call] = read
    for broker, parcels in by_broker.items():
        # By identity: SQS may have delivered one message twice.
        call_of = {id(each): call for call, each in parcels.items()}
        for refused, reason in _send(broker, list(parcels.values())):
            call_of[id(refused)].fail(reason)


def _send(broker: str, parcels: list[Parcel]) -> Refusals:
    kind = "sqs" if broker.startswith("sqs:") else "amqp"
    try:
        refusals: Refusals = import_module(f"{__package__}.{kind}.outlet").send(broker, parcels)
    except Exception as error:
        return [(each, error) for each in parcels]
    return refusals
