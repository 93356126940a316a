"""A real worker consumes the messages that a release left in Redis."""

import os
import time
from urllib.parse import urlsplit

import pytest
from django.db import connection

from cadence_app.models import Mark
from harness.deployment import Deployment
from harness.servers import Redis
from harness.waiting import wait_for
from tests.released.support import CONTEXT, call, labels
from tests.released.targets import CAPTURED, TYPED

pytestmark = pytest.mark.system

QUEUED = ["plain", "batch 0", "batch 1", "bare", "occurrence", "forward"]


def url_of_test_database():
    name = connection.settings_dict["NAME"]
    if connection.vendor == "sqlite":
        return f"sqlite:///{name}"
    return urlsplit(os.environ["DATABASE_URL"])._replace(path=f"/{name}").geturl()


def finished(*calls):
    wait_for(lambda: all(call(each).state == "done" for each in calls), f"{calls} to be done")


def test_a_worker_starts_each_queued_call_once(capture):
    with (
        Redis() as redis,
        redis.client() as client,
        Deployment.on(url_of_test_database(), redis, cadence=CONTEXT) as site,
    ):

        def push(*names):
            for name in names:
                client.lpush(capture.messages[name]["list"], capture.messages[name]["raw"])

        # Each is delivered twice. Nothing sweeps yet, so no other message can start these calls.
        push(*["plain", "batch", "bare", "occurrence", "forward"] * 2)
        worker = site.worker(
            "--include=tests.released.targets",
            "--queues=celery,lossy",
            "--without-mingle",
            # The worker's clock starts at the capture, or the tick would have expired.
            SITE_CLOCK_AHEAD=str(CAPTURED.timestamp() + 3 - time.time()),
        )
        finished(*QUEUED)
        push("probe", "probe")
        finished("probe", "lost")

        # A tick leaves a mark in the name of the beat that sent it. No other sweep here does.
        beats = Mark.objects.filter(name__startswith="sweeper:")
        push("tick")
        wait_for(lambda: beats.get().at > CAPTURED, "the tick's sweep")
        wait_for(lambda: site.record.starts("plain's link"), "the link")
        worker.stop()

        local = {*QUEUED, "plain's link", "probe", "lost"} - {"forward"}
        # A slow run also gets as far as retrying the call whose worker had died.
        assert [each for each in labels(site.record) if each != "running"] == sorted(local)
        assert {site.record.starts(each)[0].detail["args"] for each in ("plain", "bare")} == {
            repr(TYPED)
        }
        assert client.llen("billing") == 1
        assert site.internal_errors() == []
