import pytest
from hypothesis import HealthCheck, settings

from cadence_app.testing import Timeline

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture
def timeline(db):
    with Timeline() as timeline:
        yield timeline
