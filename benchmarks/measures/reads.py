"""Paths that only look at a table of waiting calls. Each takes its size, and returns the cost."""

import io
import json
from collections.abc import Callable
from contextlib import suppress

from django.contrib.auth.models import User
from django.core.management import CommandError, call_command
from django.test import Client
from django.urls import reverse

from benchmarks.cost import Cost, cost
from benchmarks.measures import rows
from benchmarks.record import require
from cadence_app.dispatch.sweep import sweep


def idle_sweep(size: int) -> Cost:
    rows.fill("pending", size)
    sweeps = range(25)
    return cost(len(sweeps), lambda: require(sum(sweep() for _ in sweeps), 0, "calls swept"))


def status(size: int) -> Cost:
    def report() -> None:
        output = io.StringIO()
        with suppress(CommandError, SystemExit):  # Unhealthy, since nothing sweeps.
            call_command("cadence", "status", "--json", stdout=output)
        require(json.loads(output.getvalue())["counts"]["pending"], size, "pending in the report")

    return _reads(size, report)


def admin_list(size: int) -> Cost:
    def load() -> None:
        page = client.get(reverse("admin:cadence_app_delayedcall_changelist"))
        require(rows.finish.name.encode() in page.content, True, "calls on the page")

    client = Client()
    client.force_login(User.objects.create_superuser(f"admin-{size}"))
    return _reads(size, load)


def _reads(size: int, read: Callable[[], None]) -> Cost:
    rows.fill("pending", size)
    return sorted((cost(1, read) for _ in range(3)), key=lambda each: each.seconds)[1]
