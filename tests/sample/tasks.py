"""Targets for tests. Each start is appended to `runs`."""

from datetime import timedelta
from types import SimpleNamespace

from celery import Task, shared_task, signature
from django.utils import timezone

from cadence_app import current_call, delay

runs = []
#: What `act` does for each label.
actions = {}


def started(label, call=None, **more):
    call = call or current_call()
    runs.append(SimpleNamespace(label=label, at=timezone.now(), call=call, **more))


def labels():
    return [run.label for run in runs]


@shared_task(name="note")
def note(label):
    started(label)


@shared_task(name="echo")
def echo(*args, **kwargs):
    started("echo", args=args, kwargs=kwargs)


@shared_task(name="act", bind=True)
def act(self, label, *args):
    started(label, args=args, retries=self.request.retries)
    return actions[label](self)


@shared_task(name="fail")
def fail(label):
    started(label)
    raise ValueError(f"bad {label}")


@shared_task(name="auto", bind=True, autoretry_for=(Exception,), max_retries=2)
def auto(self, label):
    started(label, retries=self.request.retries)
    actions[label](self)


@shared_task(name="declared", queue="declared", priority=3, time_limit=20, expires=5)
def declared(label):
    started(label)


@shared_task(name="again")
def again(label, **options):
    started(label)
    delay(again.s(label, **options), after=timedelta(days=1), overdue=None, **options)


@shared_task(name="endless", unchained=True)
def endless(label):
    started(label)
    delay(endless.s(label), after=timedelta(days=1), overdue=None)


def _hop(number):
    @shared_task(name=f"hop{number}")
    def hop():
        started(number)
        delay(signature(f"hop{number + 1}"), after=timedelta(0), overdue=None)


for _number in range(1, 35):
    _hop(_number)


@shared_task(name="batch", batch_size=3, bind=True)
def batch(self, calls):
    for call in calls:
        started(call.args[0], call, size=len(calls), kwargs=call.kwargs)
    for call in calls:
        if action := actions.get(call.args[0]):
            action(call)


class Hooked(Task):
    def __call__(self, *args, **kwargs):
        started("__call__")
        return super().__call__(*args, **kwargs)

    def before_start(self, *_):
        started("before_start")

    def on_retry(self, *_):
        started("on_retry")

    def on_failure(self, *_):
        started("on_failure")


@shared_task(name="hooked", base=Hooked)
def hooked():
    raise ValueError("always")


@shared_task(name="sliced", bind=True)
def sliced(self, n, i):
    started((n, i))
    if action := actions.get("sliced"):
        action(self)
