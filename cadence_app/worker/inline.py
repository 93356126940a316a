"""Runs a message in this process, as a worker would: through the guard and Celery's tracer."""

from copy import deepcopy

from cadence_app.brokers.memory import Message
from cadence_app.celeryapp import registry
from cadence_app.worker import parent
from cadence_app.worker.background import background
from cadence_app.worker.tracer import in_process_tracer


def deliver(message: Message) -> None:
    task_id, (args, kwargs, links) = message.headers["id"], deepcopy(message.body)
    task = registry.find(message.task)
    if task is None:
        parent.unknown_task(message.headers, args)
    else:
        delivery = {"routing_key": message.routing_key, "priority": message.priority}
        request = {**message.headers, **links, "is_eager": True, "delivery_info": delivery}
        in_process_tracer(task)(task_id, args, kwargs, request)
    background.flush()
