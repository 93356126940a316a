import pytest

from cadence_app.process import declared, lifecycle


@pytest.fixture(autouse=True)
def _nothing_declared(monkeypatch):
    monkeypatch.setattr(declared, "steps", [])
    monkeypatch.setattr(declared, "loops", [])
    yield
    lifecycle.finish()
    lifecycle.current = None
