import pytest

from tests.schedules.support import START


@pytest.fixture
def start():
    return START
