from decimal import Decimal

import pytest

from orders import shop


@pytest.fixture
def customer(timeline):
    return shop.sign_up("customer@example.com")


@pytest.fixture
def order(customer):
    return shop.place(customer, Decimal("40.00"))


@pytest.fixture
def invoice(order):
    return shop.approve(order)
