"""Several deployments on one timeline, each with its own settings and broker."""

from contextlib import ExitStack
from io import StringIO

import pytest
from django.core.management import call_command

from cadence_app import Delay, delay_many, health, runtime
from cadence_app.brokers import memory
from cadence_app.celeryapp.registry import SWEEP
from cadence_app.core import clock
from cadence_app.dispatch.sweep import sweep
from cadence_app.testing.raised import ExceptionLog
from cadence_app.testing.runtime import TimelineRuntime
from cadence_app.worker import inline
from tests.sample.tasks import labels, note, runs
from tests.support import NOW, SECOND, arm


class Region:
    """A deployment. Within `with`, this process is one of its processes."""

    def __init__(self, world, url, cadence):
        self.world, self.url, self.cadence = world, url, cadence
        self.broker = memory.MemoryBroker()
        self.runtime = TimelineRuntime(self.broker, ExceptionLog())
        self.messages = self.broker.messages
        self.stack = ExitStack()
        self.ran, self.received = [], 0
        self.beat = self.workers = True

    def configure(self):
        self.world.settings.CADENCE = {"DATABASES": ["default"], **self.cadence}
        self.world.monkeypatch.setenv("CELERY_BROKER_WRITE_URL", self.url)

    def __enter__(self):
        self.configure()
        self.stack.enter_context(runtime.override(self.runtime))

    def __exit__(self, *_):
        self.stack.close()

    def arm(self, label, after=NOW, task=note, **options):
        with self:
            return arm(task.s(label), after, **options)

    def arm_many(self, count, after):
        with self:
            rank = self.cadence["REGION"]
            delay_many(
                Delay(note.s(f"{rank}-{n}"), after=after(n), overdue=None) for n in range(count)
            )

    def sweep(self):
        with self:
            return sweep(unless_recent=True)

    def work(self, most=None):
        while self.workers and (ready := [m for m in self.messages if m.eta <= clock.now()]):
            for message in ready[:most]:
                self.messages.remove(message)
                self.received += message.task != SWEEP
                before = len(runs)
                with self:
                    inline.deliver(message)
                self.ran += labels()[before:]
            if most:
                return

    def lose(self):
        self.beat = self.workers = False
        self.messages.clear()

    def name(self, *ranks):
        self.cadence["REGIONS"] = ranks

    def problems(self):
        with self:
            found = health.status().problems
            assert health.problems() == found
        return found

    def codes(self):
        return [problem.code for problem in self.problems()]


class World:
    def __init__(self, timeline, settings, monkeypatch):
        self.timeline, self.settings, self.monkeypatch = timeline, settings, monkeypatch
        self.regions, self.seconds = [], 0

    def deploy(self, rank, url=None, **cadence):
        url = url or f"redis://broker-{len(self.regions)}.invalid"
        self.regions.append(Region(self, url, {"REGION": rank, **cadence}))
        return self.regions[-1]

    def run(self, seconds):
        """Each region ticks every five seconds, a second after the one before it."""
        for _ in range(seconds):
            for place, region in enumerate(self.regions):
                if region.beat and self.seconds % 5 == place:
                    region.sweep()
                region.work()
            self.timeline.jump(SECOND)
            self.seconds += 1


def punctual():
    return all(run.at == run.call.due_at for run in runs)


def once_each(count):
    return len(runs) == len(set(labels())) == count


def status(*options):
    out = StringIO()
    with pytest.raises(SystemExit, match="1"):
        call_command("cadence", "status", *options, stdout=out)
    return out.getvalue()
