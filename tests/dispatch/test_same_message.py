"""A call's message is the one that `apply_async` would send."""

import json
from contextlib import nullcontext
from types import SimpleNamespace
from unittest import mock

import pytest
from celery import shared_task, signature
from hypothesis import example, given
from hypothesis import strategies as st
from kombu import Exchange, Queue, binding

from cadence_app import InvalidCall
from cadence_app.brokers.memory import MemoryBroker
from cadence_app.models import DelayedCall
from project.celery import app
from tests.sample.tasks import act, actions, batch, note, runs
from tests.support import MINUTE, NOW, arm

TASKS = ["note", "declared", "same.quiet", "another.service"]
TOPIC = Exchange("events", "topic", durable=False)
QUEUES = [
    Queue("own", TOPIC, "own.key", queue_arguments={"x-max-priority": 9}, max_length=7),
    Queue("bare"),
    Queue("bound", [binding(TOPIC, "a.*")]),
]
ROUTES = [
    None,
    {"*": {"queue": "routed", "priority": 4}},
    {"*": {"queue": "routed", "routing_key": "by.route", "headers": {"via": "route"}}},
    {"alias": {"queue": "aliased"}},
    [lambda name, args, *_, **__: {"queue": f"for-{args[0]}"}],
]
OPTIONS = {
    "queue": ["urgent", None, *QUEUES],
    "exchange": ["events", TOPIC],
    "routing_key": ["a.b", None],
    "priority": [0, 5, None],
    "time_limit": [30, None],
    "soft_time_limit": [2.5, None],
    "ignore_result": [True, False],
    "root_id": ["root"],
    "parent_id": ["parent"],
    "shadow": ["shade"],
    "headers": [{"a": [1]}, None],
    "link": [note.s("linked")],
    "link_error": [[note.si("failed")]],
    "reply_to": ["replies"],
    "argsrepr": ["(hidden)"],
    "kwargsrepr": ["{hidden}"],
    "route_name": ["alias"],
    "add_to_parent": [False],
    "compression": ["gzip", None],
    "serializer": ["json", "pickle"],
    "delivery_mode": [1],
    "app_id": ["shop"],
}


@shared_task(name="same.quiet", ignore_result=True, soft_time_limit=5, compression="zlib")
def quiet(label):
    """A task with options of its own."""


def essence(body, options, given):
    """Return what a consumer or a broker could tell apart, less what differs on purpose."""
    # The row has the id and the expiry, arguments stay out of logs, and the sweep sends it.
    own = {"id", "cadence", "expires", "origin", "argsrepr", "kwargsrepr", "reply_to"} - {*given}
    # Celery also leaves two headers among the properties. The rest concern only the publisher.
    unsent = {"correlation_id", "expiration", "argsrepr", "kwargsrepr", "retry", "timeout"}
    headers = {key: value for key, value in options.pop("headers").items() if key not in own}
    if headers["root_id"] == options["correlation_id"]:
        headers["root_id"] = "its own id"
    options["exchange"] = getattr(options["exchange"], "name", options["exchange"])
    options["declare"] = repr([each.as_dict(recurse=True) for each in options["declare"] or ()])
    properties = {k: v for k, v in options.items() if v is not None and k not in own | unsent}
    return json.loads(json.dumps(body)), headers, properties


@given(
    name=st.sampled_from(TASKS),
    remote=st.booleans(),
    options=st.fixed_dictionaries({}, optional={k: st.sampled_from(v) for k, v in OPTIONS.items()}),
    stamps=st.sampled_from([{}, {"lot": 7}]),
    routes=st.sampled_from(ROUTES),
    in_task=st.booleans(),
    inherit=st.booleans(),
)
@example("note", False, {}, {}, None, True, True)
@example("note", False, {"queue": QUEUES[0], "root_id": "root"}, {}, None, False, False)
@example("another.service", True, {}, {}, None, True, True)
def test_any_call_sends_what_apply_async_would(
    timeline, celery_conf, name, remote, options, stamps, routes, in_task, inherit
):
    celery_conf(task_routes=routes, task_inherit_parent_priority=inherit)
    remote, sent, publish = remote or name not in app.tasks, [], MemoryBroker.publish

    def record(broker, body, **published):
        if published["headers"]["task"] == name:
            sent.append(essence(body, published, options))
        else:
            publish(broker, body, **published)

    def make():
        made = signature(name, ["a"], **options)
        return made.stamp(**stamps) if stamps else made

    def send_both(_=None):
        producer = SimpleNamespace(
            publish=lambda body, **published: record(None, body, **published),
            connection=SimpleNamespace(_reraise_as_library_errors=nullcontext),
        )
        with mock.patch.object(app.backend, "on_task_call"):
            make().apply_async(producer=producer)
        arm(make(), NOW, remote=remote)

    DelayedCall.objects.cancel()
    with mock.patch.object(MemoryBroker, "publish", record):
        if in_task:
            actions["parent"] = send_both
            arm(act.s("parent").set(priority=7, root_id="origin"), NOW)
        else:
            send_both()
        timeline.run_due()

    by_celery, by_cadence = sent
    assert by_cadence == by_celery


def test_a_header_that_cadences_own_would_overwrite_is_refused(db):
    with pytest.raises(InvalidCall, match="Rename yours"):
        arm(note.s("a").set(headers={"cadence": "weekly"}))


def test_calls_that_different_tasks_arm_still_share_a_batch(timeline):
    actions["parent"] = lambda _: arm(batch.s("child"), MINUTE)
    arm(act.s("parent"), NOW)
    arm(act.s("parent"), NOW)
    timeline.advance(MINUTE)
    assert [run.size for run in runs if run.label == "child"] == [2, 2]
