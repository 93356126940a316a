from datetime import UTC, datetime
from decimal import Decimal

import pytest

from cadence_app.testing import Timeline
from orders import shop

#: A Monday, weeks before the next statement.
START = datetime(2027, 1, 4, 12, tzinfo=UTC)


@pytest.fixture
def timeline(db):
    with Timeline(START) as timeline:
        yield timeline


@pytest.fixture
def customer(timeline):
    return shop.sign_up("customer@example.com")


@pytest.fixture
def order(customer):
    return shop.place(customer, Decimal("40.00"))


@pytest.fixture
def invoice(order):
    return shop.approve(order)
