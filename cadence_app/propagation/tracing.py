"""OpenTelemetry: a span for each run, linked to the span in which its call was armed.

The arming span is a link and not a parent, because a trace that lasted for hours would be cut off
or dropped. This module is imported only under `CADENCE["TRACING"]`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from cadence_app.storage.statements import Started

#: The OpenTelemetry SDK's default limit on the links of one span.
MAX_LINKS = 128

_w3c = TraceContextTextMapPropagator()


def capture() -> str | None:
    """Return the current span as a W3C `traceparent`."""
    headers: dict[str, str] = {}
    _w3c.inject(headers)
    return headers.get("traceparent")


@contextmanager
def span(task: str, calls: Sequence[Started], request: dict[str, Any]) -> Iterator[Any]:
    parents = list(dict.fromkeys(call.trace for call in calls if call.trace))[:MAX_LINKS]
    armings = (trace.get_current_span(_w3c.extract({"traceparent": each})) for each in parents)
    attributes: dict[str, str | int] = {"cadence.task": task, "cadence.calls": len(calls)}
    if len(calls) == 1:
        attributes |= {"cadence.call.id": calls[0].id, "cadence.call.attempt": calls[0].attempt}
    with trace.get_tracer("cadence_app").start_as_current_span(
        f"call {task}",
        Context(),
        trace.SpanKind.CONSUMER,
        attributes,
        [trace.Link(arming.get_span_context()) for arming in armings],
        # Exceptions are not recorded, because their text can quote an argument.
        record_exception=False,
        set_status_on_exception=False,
    ) as running:
        # Celery's own instrumentation would put the task under the sweep that sent it.
        _w3c.inject(request)
        yield running


def mark_failed(running: Any) -> None:
    running.set_status(trace.StatusCode.ERROR)
