from pathlib import Path

import pytest
from django.core.management import CommandError, call_command

from cadence_app.core import conf
from cadence_app.gateway import config
from cadence_app.gateway.amqp import address
from cadence_app.gateway.errors import Misconfigured, UnknownBroker

SAMPLE = Path(__file__).parents[2] / "docs" / "delayd.toml"
URL = "amqp://user:hunter2@127.0.0.1:1/"
OLD = f"""\
# Déjà vu
data_dir = "/srv/delayd"

[raft]
peers = ["a:7999", "b:7999"]

[amqp]
url = "{URL}"
qos = 25

[amqp.exchange]
name = "later"
noWait = false

[amqp.queue]
name = "held"
auto_ack = true
"""


@pytest.fixture(autouse=True)
def _no_variables(monkeypatch):
    for name in "AMQP_URL", "DELAYD_AMQP_URL", "SQS_QUEUE_NAME", "DELAYD_SQS_QUEUE_NAME":
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def saved(tmp_path):
    def saved(content):
        path = tmp_path / "delayd.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return saved


@pytest.mark.parametrize(
    "content",
    [
        *(OLD, OLD.replace("\n", "\r\n"), OLD.replace("\n", "\r"), OLD.strip()),
        *(OLD.encode("utf-8-sig"), OLD.encode("utf-16"), OLD.encode("cp1252")),
        *(OLD.replace("25", '"25"'), OLD.replace("qos", "QoS").replace("[amqp]", "[AMQP]")),
    ],
    ids=range(9),
)
def test_a_file_loads_as_people_save_it(saved, content):
    read = config.load(saved(content))
    assert (read.qos, read.exchange, read.queue, read.bind) == (25, "later", "held", ("later",))
    assert (read.address.password, read.dead_letters) == ("hunter2", "held-dead")


@pytest.mark.parametrize(
    ("right", "wrong", "told"),
    [
        ("25", '"lots"', "line 9: amqp.qos is 'lots'. Give a whole number"),
        ("25", "-1", "line 9: amqp.qos is -1"),
        ('"held"', "held", "line 16"),
        ('"held"', "“held”", "line 16.*straight quotes"),
        ('"held"', '""', "line 16: amqp.queue.name is ''"),
        ("noWait = false", 'kind = "topics"', "line 13: amqp.exchange.kind is 'topics'"),
        ("url", "ulr", r"line 8: amqp.ulr is not a setting. Did you mean url, under \[amqp\]"),
        ("auto_ack = true", 'allow = ["a"]', r"line 17: .*Did you mean allow, under \[gateway\]"),
        ("auto_ack = true", "[gateway]\nonly = 1", "line 18: gateway.only is not a setting"),
        ("auto_ack = true", "[gateway]\nallow = []", "line 18: gateway.allow is empty"),
        ("auto_ack = true\n", 'bind = ["a"', "line 17"),
        ("hunter2", "hunter2/x", "line 8: amqp.url is not an AMQP URL"),
        ("hunter2", "123#hunter2", "line 8: amqp.url is not an AMQP URL"),
        ("amqp://", "", "line 8: amqp.url is not an AMQP URL"),
        (':1/"', ":1/", "line 8"),
    ],
)
def test_a_mistake_is_told_with_its_line_and_no_password(saved, right, wrong, told):
    with pytest.raises(Misconfigured, match=told) as raised:
        config.load(saved(OLD.replace(right, wrong)))
    assert "hunter2" not in str(raised.value)


def test_the_command_gives_one_notice_and_no_password(saved, capsys):
    call_command("cadence", "gateway", "-c", str(saved(OLD)), "--check")
    shown = capsys.readouterr().out
    assert "no use here: data_dir, raft.peers, amqp.queue.auto_ack.\n" in shown
    assert "Give each the URL of amqp://127.0.0.1:1/%2F as DELAYD_AMQP_URL" in shown
    assert "amqp.qos = 25\n" in shown
    assert "hunter2" not in shown


def test_a_file_that_is_missing_or_names_no_broker(saved, tmp_path, celery_conf):
    with pytest.raises(CommandError, match="cannot be read: No such file"):
        call_command("cadence", "gateway", "-c", str(tmp_path / "none"), "--check")
    with pytest.raises(Misconfigured, match="no broker"):
        config.load(saved(""))
    celery_conf(broker_write_url=URL)
    assert config.load(saved("")).address.port == 1


def test_the_environment_overrides_the_file(monkeypatch):
    monkeypatch.setenv("DELAYD_AMQP_URL", URL)
    monkeypatch.setenv("DELAYD_SQS_QUEUE_NAME", "in.fifo")
    assert config.load(SAMPLE).address.port == 1
    read = config.load(SAMPLE, "sqs")
    assert (read.input_queue, read.allow, read.ignored) == ("in.fifo", ("mail", "orders-*"), ())


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("amqp://localhost", "amqp://127.0.0.1:5672/%2F"),
        ("pyamqp://a:b@LOCALHOST:5672//", "amqp://127.0.0.1:5672/%2F"),
        ("amqp://a:b;c@d@host/%2f", "amqp://host:5672/%2F"),
        (" amqps://a:b@[::1]/shop?heartbeat=5\n", "amqp://[::1]:5671/shop"),
    ],
)
def test_a_broker_is_named_by_its_host_port_and_virtual_host(url, name):
    assert address.name_of(address.parse(url)) == name


def test_a_worker_finds_each_broker_by_its_name_alone(settings, monkeypatch):
    settings.CADENCE = {"GATEWAY_SECRETS": {"main": URL, "amqp://old:5672/%2F": f"{URL}moved"}}
    monkeypatch.setenv("AMQP_URL", f"{URL}third")
    assert address.name_of(address.parse("amqp://other:user@localhost:1")) == "main"
    names = ["main", "amqp://127.0.0.1:1/%2F", "amqp://old:5672/%2F", "amqp://127.0.0.1:1/third"]
    assert [address.find(name).vhost for name in names] == ["/", "/", "moved", "third"]
    with pytest.raises(UnknownBroker):
        address.find("amqp://127.0.0.1:1/fourth")
    assert "hunter2" not in repr([conf.conf(), address.find("main")])


def test_a_malformed_setting_is_not_quoted(settings):
    settings.CADENCE = {"GATEWAY_SECRETS": URL}
    [(what, _)] = conf.mistakes()
    assert what == "CADENCE['GATEWAY_SECRETS'] is malformed."
