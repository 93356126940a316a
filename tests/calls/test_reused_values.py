"""Each call of `delay_many` keeps the values that it had when the generator gave it."""

import json

import pytest

from cadence_app import Delay, delay_many
from cadence_app.models import DelayedCall
from tests.sample.tasks import echo, note
from tests.support import HOUR


def stored(signatures):
    delay_many(Delay(each, after=HOUR, overdue=None) for each in signatures)
    return list(DelayedCall.objects.order_by("pk"))


@pytest.mark.parametrize("values", [["a", "b", "a"], [1, True, 1.0]])
def test_a_generator_may_reuse_its_headers(db, values):
    def signatures():
        headers = {}
        for headers["user"] in values:
            yield echo.s().set(headers=headers)

    kept = [json.loads(call.options)["headers"]["user"] for call in stored(signatures())]
    assert repr(kept) == repr(values)


def test_a_generator_may_reuse_a_signature_with_its_link_stamp_and_arguments(db):
    def signatures():
        seen, link = [], note.s()
        signature = echo.s(seen).set(link=link, seen=seen, stamped_headers=["seen"])
        for link.kwargs["label"] in "ab":
            seen.append(link.kwargs["label"])
            yield signature

    calls = stored(signatures())
    options = [json.loads(call.options) for call in calls]
    assert [each["link"]["kwargs"]["label"] for each in options] == ["a", "b"]
    assert [each["seen"] for each in options] == [["a"], ["a", "b"]]
    assert [call.args for call in calls] == [(["a"],), (["a", "b"],)]
