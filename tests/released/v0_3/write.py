"""Writes the JSON files beside it with release 0.3 (commit 4f8c523), one for each database.

Run it from a checkout of that commit, with that checkout's Python:

    PYTHONPATH=. python path/to/write.py [sqlite postgres mariadb mysql mongodb]

It uses that release's internals and test helpers, so it does not run on later code.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from datetime import timedelta
from pathlib import Path
from unittest import mock

lazy import django
lazy import redis
lazy import targets
lazy import time_machine
lazy from bson import json_util
lazy from celery import beat, shared_task, signature
lazy from django.conf import settings
lazy from django.core.management import call_command
lazy from django.db import connection
lazy from django.test import override_settings
lazy from opentelemetry import trace
lazy from opentelemetry.sdk.trace import TracerProvider
lazy from targets import CAPTURED, OWNER, TYPED, batch, fail_once, note, refuse

lazy from cadence_app import Delay, cancel, delay, delay_many, schedule, unschedule
lazy from cadence_app.dispatch.beat import install_in
lazy from cadence_app.dispatch.sweep import sweep
lazy from cadence_app.testing import Timeline
lazy from harness.servers import DATABASES, Redis
lazy from project.celery import app
lazy from tests.gateway.support import message, take
lazy from tests.sample.models import Token
lazy from tests.support import start_and_die

HERE = Path(__file__).resolve().parent
SECOND, MINUTE, HOUR, DAY = (timedelta(seconds=each) for each in (1, 60, 3600, 86_400))
CONTEXT = {"CONTEXT": {"tenant": "targets.tenant"}}


def arm(signature, **options):
    """Arm a call, due by default ten minutes after the capture."""
    when = {} if "after" in options else {"at": CAPTURED + 10 * MINUTE}
    return delay(signature, **when | {"overdue": None} | options)


def store_schedules():
    policies = {"missed": "latest", "overlap": "skip"}
    schedule(note.s("cron"), key="cron", cron="30 * * * *", zone="Europe/Paris", **policies)
    with targets.tenant.set("acme"):
        schedule(note.s("every", *TYPED), key="every", every=HOUR, missed="drop", overlap="queue")
    Token(id=OWNER).delays.schedule(
        note.s("owned schedule"),
        name="digest",
        cron="30 * * * *",
        missed="catch_up",
        overlap="queue",
        overdue=DAY,
        expires=CAPTURED + DAY,
    )
    schedule(note.s("paused"), key="paused", cron="30 * * * *", **policies).pause()


def finish_calls(timeline):
    @shared_task(name="released.overrun")
    def overrun(label):
        arm(note.s("child"))
        timeline.jump(15 * SECOND)

    arm(note.s("done"), after=SECOND)
    arm(refuse.s("refused"), after=SECOND)
    arm(fail_once.s("failed"), after=SECOND, attempts=1)
    arm(fail_once.s("retried"), after=SECOND, backoff=HOUR)
    cancel(arm(note.s("cancelled")).id)
    timeline.advance(2 * SECOND)
    arm(note.s("dropped"), after=SECOND, overdue=SECOND)
    timeline.jump(MINUTE)
    timeline.run_due()
    # Its run outlasts the next occurrence, which is skipped.
    schedule(overrun.s("ended"), key="ended", every=10 * SECOND, missed="latest", overlap="skip")
    timeline.advance(10 * SECOND)
    timeline.run_due()
    unschedule("ended")


def arm_waiting_calls():
    arm(note.s("typed", *TYPED, price=TYPED[0]), overdue=HOUR, expires=CAPTURED + DAY)
    for _ in range(2):
        arm(note.s("keyed"), key="Clé:😀", max_wait=DAY)
    Token(id=OWNER).delays.arm(note.s("owned"), name="deadline", after=20 * MINUTE, overdue=None)
    arm(signature("billing.charge", ["remote", TYPED[0]], queue="billing"), remote=True)
    arm(batch.s("batched", TYPED[0]))
    options = {"queue": "mail", "priority": 3, "time_limit": 20, "headers": {"x-shop": "north"}}
    linked = {"link": note.si("link"), "link_error": note.si("errback")}
    arm(note.s("options").set(**options, **linked), attempts=2, backoff=MINUTE)
    trace.set_tracer_provider(TracerProvider())
    with (
        override_settings(CADENCE=CONTEXT | {"TRACING": True}),
        trace.get_tracer("shop").start_as_current_span("checkout"),
        targets.tenant.set("acme"),
    ):
        arm(note.s("context"))
    kept = {"content_type": "text/plain"}
    take(message(b"\0\xff", key="k", routing_key="r", delay=86_400_000, kept=kept))


def arm_in_bulk():
    """On MongoDB the caller dies after its commit, which leaves every chunk staged."""
    with ExitStack() as stack:
        stack.enter_context(mock.patch("cadence_app.calls.bulk.CHUNK_CALLS", 2))
        if connection.vendor == "mongodb":
            stack.enter_context(suppress(SystemExit))
            move = "cadence_app.models.stores.mongodb.staging.Staged.move_one"
            stack.enter_context(mock.patch(move, side_effect=SystemExit))
        delay_many(
            Delay(note.s(f"bulk {n}", TYPED[0]), after=10 * MINUTE, overdue=None, key=key)
            for n, key in enumerate([None, None, "bulk"])
        )


def drain(broker):
    """Take every message out of Redis, with the name of its list."""
    found = []
    for key in sorted(broker.scan_iter(_type="list")):
        while raw := broker.rpop(key):
            found.append({"list": key.decode(), "raw": raw.decode()})
    return found


def queue_messages(broker):
    messages = {}

    def capture(name):
        [messages[name]] = drain(broker)

    with time_machine.travel(CAPTURED - 20 * SECOND, tick=False):
        for label in ("probe", "lost"):
            arm(note.s(label).set(queue="lossy"), after=0 * SECOND)
        assert len(drain(broker)) == 2
    with time_machine.travel(CAPTURED, tick=False):
        sweep()
        capture("probe")
        with targets.tenant.set("acme"):
            arm(note.s("plain", *TYPED).set(priority=3, link=note.si("plain's link")), after=SECOND)
        capture("plain")
        delay_many(Delay(batch.s(f"batch {n}"), after=SECOND, overdue=None) for n in range(2))
        capture("batch")
        # Only large calls on SQS go without their arguments. The broker changes nothing else.
        with mock.patch("cadence_app.dispatch.letters.goes_bare", return_value=True):
            arm(note.s("bare", *TYPED), after=SECOND)
        capture("bare")
        charge = signature("billing.charge", ["forward", TYPED[0]], queue="billing")
        arm(charge, after=SECOND, remote=True)
        capture("forward")
        policies = {"missed": "latest", "overlap": "skip"}
        schedule(note.s("occurrence"), key="occurrence", cron="1 10 12 * * *", **policies)
        sweep()
        capture("occurrence")
        install_in(scheduler := beat.Scheduler(app))
        scheduler.apply_entry(scheduler.schedule["cadence_app.sweep"])
        capture("tick")
    return messages


def read_tables():
    """Return raw rows, which leave out their nulls as MongoDB's documents do."""
    tables = {}
    for table in sorted(connection.introspection.table_names()):
        if not table.startswith("cadence_app_"):
            continue
        if connection.vendor == "mongodb":
            tables[table] = json.loads(json_util.dumps(connection.database[table].find()))
            continue
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT * FROM {table}")
            names = [column[0] for column in cursor.description]
            tables[table] = [
                {name: value for name, value in zip(names, row, strict=True) if value is not None}
                for row in cursor.fetchall()
            ]
    return tables


def save(path, tables, messages):
    """Write a row or a message to a line, with this machine's paths taken out of tracebacks."""

    def lines(items):
        return ",\n".join(f"   {item}" for item in items)

    rows = ",\n".join(
        f'  "{table}": [\n{lines(json.dumps(row, default=str) for row in found)}\n  ]'
        for table, found in tables.items()
    )
    queued = lines(f'"{name}": {json.dumps(each)}' for name, each in messages.items())
    text = (
        '{\n "migration": "0004_admin",\n'
        f' "tables": {{\n{rows}\n }},\n "messages": {{\n{queued}\n }}\n}}\n'
    )
    for directory in (sys.prefix, HERE.parent, Path.cwd()):
        text = text.replace(f"{directory}/", "")
    path.write_text(text)


def write(name):
    socket.gethostname = lambda: "host"
    sys.path.append(str(HERE.parent))
    django.setup()
    call_command("migrate", "cadence_app", verbosity=0, skip_checks=True)
    app.loader.import_default_modules()
    sys.modules["cadence_app.schedules.declared"].declarations.clear()  # The example shop's.
    targets.declare()
    with override_settings(CADENCE=CONTEXT):
        with Timeline(CAPTURED - 90 * MINUTE) as timeline:
            store_schedules()
            timeline.advance_to(CAPTURED - 10 * MINUTE)
            finish_calls(timeline)
            timeline.advance_to(CAPTURED - 25 * SECOND)
            running = arm(note.s("running"), key="running", after=0 * SECOND)
            [sent] = [each for each in timeline.messages if each.headers["id"] == str(running.id)]
            start_and_die(timeline, sent)
            arm_waiting_calls()
        messages = queue_messages(redis.Redis.from_url(settings.CELERY_BROKER_URL))
        with time_machine.travel(CAPTURED, tick=False):
            arm_in_bulk()
    save(HERE / f"{name}.json", read_tables(), messages)


def main(names):
    for name in names or ["sqlite", "postgres", "mariadb", "mysql", "mongodb"]:
        with ExitStack() as stack:
            env = {
                "DJANGO_SETTINGS_MODULE": "tests.settings",
                "SITE_DIRECTORY": stack.enter_context(tempfile.TemporaryDirectory()),
                "BROKER_URL": stack.enter_context(Redis()).url,
                "DATABASE_URL": "",
            }
            if name != "sqlite":
                env["DATABASE_URL"] = stack.enter_context(DATABASES[name]()).create_database("site")
            command = [sys.executable, __file__, "--write", name]
            subprocess.run(command, env=os.environ | env, check=True)


if __name__ == "__main__":
    write(sys.argv[2]) if sys.argv[1:2] == ["--write"] else main(sys.argv[1:])
