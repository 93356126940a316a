"""The gateway does not start if a client might reach Celery's queues through it."""

import pytest
from django.core.management import CommandError, call_command

URL = "amqp://user:hunter2@127.0.0.1:1/"
# These need boto3, which `make test` does without.
on_sqs = pytest.mark.system


@pytest.fixture
def check(tmp_path, monkeypatch, celery_conf):
    for name in "AMQP_URL", "DELAYD_AMQP_URL", "SQS_QUEUE_NAME", "DELAYD_SQS_QUEUE_NAME":
        monkeypatch.delenv(name, raising=False)
    for name in "ACCESS_KEY_ID", "SECRET_ACCESS_KEY":
        monkeypatch.setenv(f"AWS_{name}", "unused")

    def check(celery, settings="", broker="amqp", **more):
        celery_conf(broker_write_url=celery, broker_read_url=celery, broker_transport=None)
        celery_conf(**more)
        path = tmp_path / "delayd.toml"
        path.write_text(f'amqp.url = "{URL}"\nsqs.region = "eu-west-1"\n[gateway]\n{settings}')
        call_command("cadence", "gateway", f"--config={path}", f"--broker={broker}", "--check")

    return check


@pytest.mark.parametrize(
    ("celery", "more"),
    [
        (URL, {}),
        ("pyamqp://alias.invalid:5673//", {}),
        ("amqps://alias.invalid/%2f", {}),
        ("amqp://alias.invalid", {"broker_use_ssl": True}),
        (f"{URL}tasks;amqp://standby.invalid/", {}),
        ([f"{URL}tasks", "amqp://standby.invalid/"], {}),
        (f"{URL}tasks", {"broker_read_url": URL}),
        pytest.param("sqs://", {"broker": "sqs"}, marks=on_sqs),
    ],
)
def test_where_celery_may_be_it_needs_an_allow_list(check, celery, more):
    with pytest.raises(CommandError, match=r'\[gateway\].*allow = \["') as raised:
        check(celery, **more)
    assert "hunter2" not in str(raised.value)
    check(celery, 'allow = ["mail"]', **more)


@pytest.mark.parametrize(
    ("celery", "broker"),
    [
        (f"{URL}tasks", "amqp"),
        ("redis://127.0.0.1:1", "amqp"),
        pytest.param("sqs://", "amqp", marks=on_sqs),
        pytest.param(URL, "sqs", marks=on_sqs),
    ],
)
def test_where_celery_cannot_be_it_needs_none(check, capsys, celery, broker):
    check(celery, broker=broker)
    assert "gateway.allow = []" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("celery", "broker"), [(URL, "amqp"), pytest.param("sqs://", "sqs", marks=on_sqs)]
)
def test_a_pattern_could_match_a_queue_that_only_a_router_or_a_worker_names(check, celery, broker):
    with pytest.raises(CommandError, match=r"'orders-\*'.*--queues"):
        check(celery, 'allow = ["mail", "orders-*"]', broker)


@on_sqs
def test_on_sqs_a_pattern_may_stand_clear_of_celerys_prefix(check):
    options = {"broker_transport_options": {"queue_name_prefix": "shop."}}
    check("sqs://", 'allow = ["orders-*"]', "sqs", **options)
    for pattern in "*", "sh*", "shop-orders-?":
        with pytest.raises(CommandError, match="--queues"):
            check("sqs://", f'allow = ["{pattern}"]', "sqs", **options)


def test_another_server_can_be_declared_but_not_celerys_own(check):
    check("amqp://other.invalid/", "shared = false")
    with pytest.raises(CommandError, match="shared is false, but"):
        check("amqp://localhost:1//", "shared = false")


def test_sharing_with_another_projects_celery_can_be_declared(check):
    with pytest.raises(CommandError, match="allow = "):
        check("redis://127.0.0.1:1", "shared = true")


def test_its_dead_letter_queue_is_not_celerys(check):
    with pytest.raises(CommandError, match=r"dead-letter queue, 'celery'"):
        check(URL, 'allow = ["mail"]\ndead_letter_queue = "celery"')


@on_sqs
def test_its_sqs_input_is_not_celerys(check, monkeypatch):
    monkeypatch.setenv("DELAYD_SQS_QUEUE_NAME", "celery-cadence")
    with pytest.raises(CommandError, match=r"input queue, 'celery-cadence'"):
        check("sqs://", 'allow = ["mail"]', "sqs")
