"""Makes the request that a call of a slice would have had from a message of its own."""

from copy import deepcopy
from typing import Any

from celery import Task, signals

from cadence_app.celeryapp import routing
from cadence_app.dispatch import composer

type RequestDict = dict[str, Any]


class Requests:
    def __init__(self, task: Task, queue: str, hostname: str | None) -> None:
        self.task, self.queue, self.hostname = task, queue, hostname
        # A receiver may add a header that the task needs, such as a trace's.
        self._is_announced = bool(
            signals.before_task_publish.receivers or signals.after_task_publish.receivers
        )
        #: For each set of options, a request that others can copy, and whether it is its own root.
        self._models: dict[str | None, tuple[RequestDict, bool]] = {}

    def make(self, task_id: str, options: str | None, args: Any, kwargs: Any) -> RequestDict:
        if known := self._models.get(options):
            request = known[0].copy()
            request["id"] = request["correlation_id"] = task_id
            request["properties"] = request["properties"] | {"correlation_id": task_id}
            request["args"], request["kwargs"] = args, kwargs
            if known[1]:
                request["root_id"] = task_id
            return request
        task = self.task
        fixed = routing.fixed_route(task.name, task, options)
        route = fixed or routing.route(task.name, task, options, args, kwargs, self.queue)
        is_flat = not (route.headers or any(isinstance(v, list) for v in route.message.values()))
        if not is_flat:  # A task may change its request.
            route = route._replace(message=deepcopy(route.message), headers=deepcopy(route.headers))
        request = self._whole(task_id, args, kwargs, route)
        if fixed and is_flat and not self._is_announced:
            self._models[options] = request.copy(), request["root_id"] == task_id
        return request

    def _whole(self, task_id: str, args: Any, kwargs: Any, route: routing.Route) -> RequestDict:
        name = self.task.name
        headers, properties, body, _ = composer.unsent(task_id, name, args, kwargs, route).content
        properties["priority"] = priority = route.publish.get("priority", 0)
        where = {"exchange": "", "routing_key": self.queue}
        if self._is_announced:
            about = {"sender": name, "body": body, "headers": headers, **where}
            signals.before_task_publish.send(
                **about, declare=[], properties=properties, retry_policy=None
            )
            signals.after_task_publish.send(**about)
        return {
            **headers,
            **body[2],
            "properties": properties,
            "reply_to": properties.get("reply_to"),
            "correlation_id": task_id,
            "hostname": self.hostname,
            "delivery_info": where | {"priority": priority, "redelivered": False},
            "args": args,
            "kwargs": kwargs,
            "is_eager": False,
        }
