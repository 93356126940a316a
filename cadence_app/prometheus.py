"""Prometheus metrics. Importing this module starts the counting. Needs the `prometheus` extra."""

import collections
import os
from collections.abc import Iterator
from typing import Any

from django.db import Error
from django.dispatch import receiver
from django.http import HttpRequest, HttpResponse
from prometheus_client import REGISTRY, CollectorRegistry, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from cadence_app import health, signals
from cadence_app.core import clock, tenants
from cadence_app.core.conf import conf
from cadence_app.dispatch import marks
from cadence_app.health.backlogs import backlogs
from cadence_app.models import Mark
from cadence_app.storage import databases

BUCKETS = (0.005, 0.025, 0.1, 0.5, 1, 5, 15, 60, 300, 1800)

outcomes = Counter("cadence_outcomes", "Ends of calls and of attempts.", ["task", "outcome"])
lateness = Histogram(
    "cadence_lateness_seconds", "How late attempts started.", ["task"], buckets=BUCKETS
)
duration = Histogram("cadence_run_seconds", "How long attempts took.", ["task"], buckets=BUCKETS)


@receiver(signals.ALL)
def count(outcome: signals.Outcome, **_: Any) -> None:
    outcomes.labels(outcome.task, outcome.kind).inc()
    if outcome.duration is not None and outcome.lateness is not None:
        lateness.labels(outcome.task).observe(outcome.lateness.total_seconds())
        duration.labels(outcome.task).observe(outcome.duration.total_seconds())


class Health(Collector):
    """Reads the deployment's state from its databases at each scrape, but not every row."""

    def collect(self) -> Iterator[Metric]:
        sweep = GaugeMetricFamily(
            "cadence_last_sweep_timestamp_seconds", "The last sweep.", labels=["database"]
        )
        labels = ["database", "queue", "state"]
        late = GaugeMetricFamily("cadence_due_calls", "Due and not started.", labels=labels)
        lag = GaugeMetricFamily("cadence_lag_seconds", "The longest wait of those.", labels=labels)
        try:
            codes = collections.Counter(problem.code for problem in health.problems())
            for alias in databases.aliases():
                last = Mark.objects.using(alias).when(marks.sweep(conf().region))
                sweep.add_metric([alias], (last or 0) / clock.SECOND)
                for state, queue, calls, waited, _ in backlogs(alias, exact=True):
                    late.add_metric([alias, queue, state], calls)
                    lag.add_metric([alias, queue, state], waited / clock.SECOND)
        except Error:
            codes = collections.Counter(["database"])
        problems = GaugeMetricFamily("cadence_problems", "As in cadence status.", labels=["code"])
        for code, number in codes.items():
            problems.add_metric([code], number)
        healthy = GaugeMetricFamily("cadence_healthy", "1 if there is no problem.", not codes)
        yield from (healthy, problems, sweep, late, lag)


def registry() -> CollectorRegistry:
    """Return this process's metrics, or those of all that share PROMETHEUS_MULTIPROC_DIR."""
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return REGISTRY
    shared = CollectorRegistry()
    MultiProcessCollector(shared)  # type: ignore[no-untyped-call]
    return shared


def metrics(request: HttpRequest) -> HttpResponse:
    """Serve `registry()` and `Health`. This view asks for no login, so guard it or its URL."""
    both = CollectorRegistry()
    both.register(registry())
    both.register(Health())
    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    with tenants.all_tenants.set(True):
        return HttpResponse(encode(both), content_type=content_type)
