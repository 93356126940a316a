from datetime import UTC, datetime

import pytest


@pytest.fixture
def start():
    """A whole second: MongoDB keeps the times of beat's rows in milliseconds."""
    return datetime(2031, 7, 1, 9, tzinfo=UTC)
