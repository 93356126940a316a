from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from django.utils.translation import gettext_lazy
from hypothesis import given
from hypothesis import strategies as st
from kombu import serialization

from cadence_app import Delay, InvalidCall, delay_many
from cadence_app.models import DelayedCall
from tests.sample.models import Document
from tests.sample.tasks import echo, runs
from tests.support import HOUR, NOW, arm, row


def as_celery_gives(*args, **kwargs):
    kind, encoding, data = serialization.dumps([args, kwargs], "json")
    args, kwargs = serialization.loads(data, kind, encoding)
    return repr((tuple(args), kwargs))


def received():
    return [repr((run.args, run.kwargs)) for run in runs]


AWKWARD = [
    Decimal("10.50"),
    UUID(int=7),
    datetime(2027, 1, 2, 3, 4, 5, 6, tzinfo=UTC),
    date(2027, 1, 2),
    b"\xff\x00",
    b"text",
    "a\0b",
    "\ud800 é 😀 \\ ' \" %s {} \t\n",
    2**63,
    1e308,
    float("nan"),
    "2027-01-02T03:04:05Z",
    {"b": 1, "a": (2, 3), 4: None},
    gettext_lazy("lazy"),
    {"__type__": "decimal", "__value__": "1.5"},
]


@pytest.mark.parametrize("value", AWKWARD, ids=lambda value: ascii(value)[:30])
def test_the_task_gets_what_celery_would_give_it(timeline, value):
    arm(echo.s(value, name=value))
    delay_many(Delay(echo.s(each, name=each), after=HOUR, overdue=None) for each in (value, 1))
    timeline.advance(HOUR)

    expected = as_celery_gives(value, name=value)
    assert received() == [expected, expected, as_celery_gives(1, name=1)]


values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(st.characters())
    | st.binary()
    | st.decimals(allow_nan=False)
    | st.uuids()
    | st.datetimes(timezones=st.just(UTC)),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(st.lists(values, max_size=3), st.dictionaries(st.text(st.characters()), values, max_size=3))
def test_any_arguments_arrive_as_celery_would_deliver_them(timeline, args, kwargs):
    runs.clear()
    arm(echo.signature(args, kwargs), NOW)
    delay_many(
        Delay(each, after=NOW, overdue=None) for each in (echo.signature(args, kwargs), echo.s())
    )
    timeline.run_due()
    assert received()[:2] == [as_celery_gives(*args, **kwargs)] * 2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: echo.s(1, Document()), r"Argument 2 \(Document\)"),
        (lambda: echo.s(order=[Document()]), r"Argument 'order' \(list\)"),
        (lambda: echo.s({1, 2}), r"Argument 1 \(set\)"),
        (lambda: echo.s({"__type__": "mine", "__value__": 1}), r"Argument 1 \(dict\)"),
        (lambda: echo.s(10**5000), r"Argument 1 \(int\)"),
        (lambda: echo.s([(1, 2)]).set(serializer="pickle"), "unlike pickle"),
    ],
)
def test_what_cannot_be_stored_is_named_and_the_transaction_goes_on(db, make, message):
    with pytest.raises(InvalidCall, match=message):
        arm(make())
    assert DelayedCall.objects.count() == 0


def nested(depth):
    value = 1
    for _ in range(depth):
        value = [value]
    return value


def test_nesting_has_a_limit(timeline):
    cycle = []
    cycle.append(cycle)
    for value in (nested(65), nested(100_000), cycle):
        with pytest.raises(InvalidCall, match="nested more than 64 deep"):
            arm(echo.s(value))
    arm(echo.s(nested(64)))
    timeline.advance(HOUR)
    assert runs[0].args == (nested(64),)


def test_size_has_a_limit_that_can_be_raised(timeline, settings):
    call = arm(echo.s("x" * 999_990))
    with pytest.raises(InvalidCall, match="more than 1,000,000 bytes"):
        arm(echo.s("x" * 1_000_000))
    settings.CADENCE = {"MAX_PAYLOAD": 3_000_000}
    arm(echo.s("x" * 2_000_000))
    timeline.advance(HOUR)

    assert [len(run.args[0]) for run in runs] == [999_990, 2_000_000]
    assert row(call).args == ("x" * 999_990,)


def test_shared_parts_that_would_expand_to_terabytes_are_refused_before_encoding(db):
    value = ["x"]
    for _ in range(40):
        value = [value, value]
    with pytest.raises(InvalidCall, match="more than 1,000,000 bytes"):
        arm(echo.s(value))
