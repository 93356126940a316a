"""Schedules that belong to a model instance, in its database or in another."""

import pytest
from django.db import connections
from django.test.utils import CaptureQueriesContext

from cadence_app import InvalidCall, health, periodic, unschedule
from cadence_app.models import Schedule
from cadence_app.testing import Timeline
from tests.calls.test_routers import CallsElsewhere
from tests.sample.models import Document, Folder
from tests.sample.tasks import labels, note
from tests.schedules.support import START, history, hourly
from tests.support import DAY, HOUR, SECOND, atomic, rolled_back

both = pytest.mark.django_db(transaction=True, databases=["default", "other"])
TERMS = {"every": HOUR, "missed": "latest", "overlap": "skip"}


def remind(document, label="a"):
    return document.delays.schedule(note.s(label), name="remind", **TERMS)


def test_a_name_is_a_key_of_one_instance(timeline):
    first, second = Document.objects.create(), Document.objects.create()
    assert remind(first, "first").id == remind(first, "first").id != remind(second, "second").id
    first.delays.arm(note.s("call"), name="remind", after=HOUR, overdue=None)
    assert not unschedule("remind")
    assert [first.delays.unschedule("remind"), first.delays.unschedule("remind")] == [True, False]
    timeline.advance(HOUR)
    assert sorted(labels()) == ["call", "second"]
    assert [each.name for each in second.delays.schedules()] == ["remind"]
    assert list(second.delays.schedules().get().calls()) == list(second.delays.all())


def test_it_takes_no_key(timeline):
    with pytest.raises(InvalidCall, match="takes name="):
        Document.objects.create().delays.schedule(note.s(1), name="n", key="k", **TERMS)


def test_deleting_the_owner_by_cascade_ends_it(timeline):
    folder = Folder.objects.create()
    remind(Document.objects.create(folder=folder))
    remind(Document.objects.create(folder=folder)).pause()
    timeline.advance(HOUR - SECOND)
    folder.delete()
    timeline.advance(DAY)
    assert history() == [(1, "cancelled")]
    assert not Schedule.objects.in_force()


@pytest.fixture
def routed(settings):
    settings.DATABASE_ROUTERS = [CallsElsewhere()]
    with Timeline(START) as timeline:
        yield timeline


@both
def test_every_query_uses_the_routers_alias(routed):
    with CaptureQueriesContext(connections["default"]) as on_default:
        periodic(args=["declared"], **TERMS)(note)
        stored = hourly(note.s("stored"))
        assert [stored.pause(), stored.resume()] == [True, True]
        routed.advance(HOUR)
        assert unschedule("k")
        assert health.status().schedules == {"active": 1, "paused": 0, "ended": 1}
    assert on_default.captured_queries == []
    assert sorted(labels()) == ["declared", "stored"]


@both
@pytest.mark.parametrize("end", [lambda each: each.delays.unschedule("remind"), Document.delete])
def test_across_databases_the_end_waits_for_the_owners_commit(routed, end):
    pk, schedules = Document.objects.create().pk, Schedule.objects.using("other")
    remind(Document(pk=pk))
    with rolled_back():
        end(Document.objects.get(pk=pk))
    with atomic():
        end(Document.objects.get(pk=pk))
        assert schedules.get().state == "active"
    assert schedules.get().state == "ended"


@both
def test_across_databases_storing_it_again_outlasts_the_end(routed):
    remind(document := Document.objects.create())
    with atomic():
        document.delays.unschedule("remind")
        remind(document)
    routed.advance(HOUR)
    assert labels() == ["a"]
