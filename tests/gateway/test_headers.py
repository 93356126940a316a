from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from cadence_app.core import clock
from cadence_app.gateway import headers
from cadence_app.gateway.errors import Malformed

RECEIVED = clock.instant(datetime(2030, 1, 1, tzinfo=UTC))
NINE = datetime(2030, 1, 31, 9, tzinfo=UTC)


def read(**given):
    given = {"target": "out"} | given
    return headers.parse({f"delayd-{name}": value for name, value in given.items()}, RECEIVED)


@pytest.mark.parametrize(
    "delay", [1500, 1500.0, "1500", " +1500\n", "1500.00", "1.5E3", b"1500", Decimal(1500)]
)
def test_a_delay_counts_from_receipt_however_it_is_written(delay):
    assert read(delay=delay).due == RECEIVED + 1_500_000


def test_a_negative_delay_is_due_at_once():
    assert read(delay=-(2**63)).due == RECEIVED


@pytest.mark.parametrize(
    "delay",
    [True, 1.5, "", "5s", "1,500", float("nan"), float("inf"), [1], "9" * 5000, 2**63, "1e99"],
)
def test_any_other_delay_is_malformed(delay):
    with pytest.raises(Malformed, match="delayd-delay is"):
        read(delay=delay)


@pytest.mark.parametrize(
    "at",
    [
        *(int(NINE.timestamp()) * 1000, f"{NINE.timestamp() * 1000}", NINE.replace(tzinfo=None)),
        *("2030-01-31T09:00:00Z", "2030-01-31t09:00:00.000z", "2030-01-31 10:00+01:00"),
    ],
)
def test_an_absolute_time(at):
    assert read(at=at).due == clock.instant(NINE)


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({}, "delayd-delay is missing"),
        ({"delay": 1, "target": None}, "delayd-target is missing"),
        ({"delay": 1, "target": ["a"]}, "Give a string"),
        ({"delay": 1, "at": "2030-01-31T09:00:00Z"}, "both"),
        ({"at": int(NINE.timestamp())}, "not seconds"),
        ({"at": "2030-01-31T09:00:00"}, "with its zone"),
        ({"at": b"\xff"}, "with its zone"),
        ({"at": 10**18}, "years 1 to 9999"),
        ({"delay": 1, "overdue": -1}, "zero or more"),
        ({"cancel": True}, "needs delayd-key"),
        ({"cancel": "order-7"}, "Give true"),
    ],
)
def test_the_reason_names_the_mistake(given, reason):
    with pytest.raises(Malformed, match=reason):
        read(**given)


def test_what_is_optional():
    assert read(delay=0, key="")[2:] == (None, None, None)
    assert read(delay=0, key=7, overdue="0")[2:] == ("7", None, timedelta(0))
    assert read(cancel="TRUE", key="k") == headers.Cancel("k")
    assert read(cancel=False, key="k", delay=0).key == "k"
