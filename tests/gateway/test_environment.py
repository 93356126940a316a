"""The application's own variables do not change what the gateway does."""

import pytest

from cadence_app.gateway import config
from cadence_app.gateway.amqp import address
from cadence_app.gateway.errors import Misconfigured


@pytest.fixture
def file(tmp_path, monkeypatch):
    for name in "AMQP_URL", "DELAYD_AMQP_URL", "DELAYD_SQS_QUEUE_NAME":
        monkeypatch.delenv(name, raising=False)
    path = tmp_path / "delayd.toml"
    path.write_text('amqp.url = "amqp://127.0.0.1:1/"\nsqs.queue = "later"')
    return path


def test_the_applications_sqs_queue_is_not_the_input(file, monkeypatch):
    monkeypatch.setenv("SQS_QUEUE_NAME", "orders")
    unnamed, named = config.load(None, "sqs"), config.load(file, "sqs")
    assert (unnamed.input_queue, named.input_queue) == ("delayd", "later")
    assert unnamed.ignored == ("SQS_QUEUE_NAME",)


def test_the_applications_amqp_url_does_not_displace_the_files_broker(file, monkeypatch):
    monkeypatch.setenv("AMQP_URL", "amqp://user:hunter2@127.0.0.1:1/")
    assert config.load(file).address.password == "hunter2"
    monkeypatch.setenv("AMQP_URL", "amqp://user:hunter2@127.0.0.1:2/")
    with pytest.raises(Misconfigured, match="DELAYD_AMQP_URL") as raised:
        config.load(file)
    assert "hunter2" not in str(raised.value)
    monkeypatch.setenv("DELAYD_AMQP_URL", "amqp://127.0.0.1:3/")
    assert address.find(str(config.load(file).address)).port == 3
