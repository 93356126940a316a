import pytest

from cadence_app.process import declared, life


@pytest.fixture(autouse=True)
def _nothing_declared(monkeypatch):
    monkeypatch.setattr(declared, "steps", [])
    monkeypatch.setattr(declared, "loops", [])
    yield
    life.finish()
    life.current = None
