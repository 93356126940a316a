import logging

import pytest

from cadence_app import signals


@pytest.fixture
def heard(caplog):
    """Every outcome that is signalled. Each must also have had exactly one log line."""
    caplog.set_level(logging.INFO, "cadence_app.calls")
    outcomes = []

    def hear(signal, outcome, **_):
        assert signal is signals.BY_KIND[outcome.kind]
        outcomes.append(outcome)

    for signal in signals.ALL:
        signal.connect(hear)
    yield outcomes
    for signal in signals.ALL:
        signal.disconnect(hear)
    lines = [r.cadence for r in caplog.get_records("call") if r.name == "cadence_app.calls"]
    assert [(line["outcome"], line["id"]) for line in lines] == [
        (outcome.kind, str(outcome.id)) for outcome in outcomes
    ]
