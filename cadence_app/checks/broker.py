"""Checks that SQS's `predefined_queues` has Cadence's own queue."""

from typing import Any

from django.core import checks

from cadence_app.celeryapp.registry import celery_app
from cadence_app.celeryapp.routing import driver, own_queue
from cadence_app.core import conf


@checks.register()
def check_predefined_queues(**_: Any) -> list[checks.CheckMessage]:
    app = celery_app()
    options = app.conf.broker_transport_options
    if not options.get("predefined_queues") or any(conf.mistakes()) or driver(app) != "sqs":
        return []
    from kombu.transport.SQS import CHARS_REPLACE_TABLE  # Only a project on SQS has boto3.

    whole = options.get("queue_name_prefix", "") + own_queue().name
    stem = whole.removesuffix(".fifo")
    name = stem.translate(CHARS_REPLACE_TABLE) + whole.removeprefix(stem)
    if name in options["predefined_queues"]:
        return []
    return [
        checks.Error(
            f"predefined_queues lacks {name!r}, Cadence's own queue, which every worker consumes.",
            "Create it in SQS and add it, or name one of the others in CADENCE['QUEUE'].",
            id="cadence.E020",
        )
    ]
