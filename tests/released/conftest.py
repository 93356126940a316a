import pytest

from tests.released.support import RELEASES, Capture


@pytest.fixture(params=RELEASES)
def capture(request, transactional_db):
    """What a release wrote, loaded into the test's database and migrated."""
    capture = Capture(request.param)
    capture.load()
    yield capture
    capture.clear()
