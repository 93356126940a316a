from contextvars import ContextVar
from functools import partial
from types import SimpleNamespace

import pytest
from django.db import connection, connections
from django.views.debug import SafeExceptionReporterFilter

from cadence_app import cancel, signals
from cadence_app.celeryapp.routing import own_queue
from cadence_app.gateway import arming
from cadence_app.gateway.amqp import address
from cadence_app.gateway.database_thread import DatabaseThread
from cadence_app.gateway.errors import Malformed
from cadence_app.gateway.stored_message import StoredMessage, to_bytes, to_text
from cadence_app.models import DelayedCall
from tests.gateway.support import BROKER, builder, message, take, waiting
from tests.sample import tasks
from tests.support import arm, states, together

tenant = ContextVar("tenant", default="nobody's")


def test_the_stored_form(timeline):
    properties = {"content_type": "a/b", "correlation_id": to_text(b"\xff\0")}
    take(received := message(b"\0\xff", key="k", routing_key="r", sent=5, properties=properties))
    call = DelayedCall.objects.get()
    assert call.payload == (
        f'[[],{{"format":1,"broker":"{BROKER}","id":"{received.id}","target":"out","body":"AP8=",'
        '"routing_key":"r","content_type":"a/b","correlation_id":"\\udcff\\u0000","sent":5,'
        f'"received":{received.received}}}]'
    )
    assert (call.task, call.queue) == ("cadence_app.gateway", own_queue().name)
    assert (call.key, call.owner, call.name) == (None, "delayd:k", f"delayd@{BROKER}")
    assert to_bytes(StoredMessage.from_kwargs(call.kwargs).correlation_id) == b"\xff\0"


@pytest.mark.parametrize("maybe_stale", [False, True])
@pytest.mark.parametrize("batched", [False, True])
def test_arming_and_cancelling_keep_their_order(timeline, batched, maybe_stale):
    steps = ["a1", "b1", "a-", "c-", "b2", "c1", "d1", "d-", "d2", "e1", "e2", "e-"]
    messages = [
        message(
            step.encode(),
            key=step[0],
            cancel=step[1] == "-",
            sent=1,
            maybe_out_of_order=maybe_stale,
        )
        for step in steps
    ]
    for batch in [messages] if batched else zip(messages):
        take(*batch)
    assert waiting() == [b"b2", b"c1", b"d2"]


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("cancels", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "maybe_out_of_order", "gives_way"),
    [
        (20, 10, True, True),
        (20, 30, True, False),
        (20, 20, True, False),
        (20, 10, False, False),
        (None, 10, True, False),
        (20, None, True, False),
    ],
)
def test_a_message_gives_way_only_if_it_is_known_to_be_older(
    timeline, batched, cancels, first, second, maybe_out_of_order, gives_way
):
    messages = [
        message(b"first", key="k", sent=first),
        message(
            b"second", key="k", sent=second, maybe_out_of_order=maybe_out_of_order, cancel=cancels
        ),
    ]
    for batch in [messages] if batched else zip(messages):
        take(*batch)
    assert waiting() == ([b"first"] if gives_way else [] if cancels else [b"second"])


def test_the_newest_wins_when_gateways_race_for_a_key(committing):
    def gateway(sent, key):
        received = message(b"%d" % sent, key=key, sent=sent, maybe_out_of_order=True)
        return lambda: take(received)

    for key in map(str, range(10)):
        together(*(gateway(sent, key) for sent in (3, 1, 2)))
    assert waiting() == [b"3"] * 10


def test_keys_are_apart_from_the_applications_and_from_other_gateways(timeline):
    for key in "k", "delayd:k":
        arm(tasks.note.s("mine"), key=key)
    take(message(b"1", key="k"))
    take(message(b"2", key="k"), broker="amqp://127.0.0.1:2/%2F")
    take(message(b"3", key="k"), queue="other")
    assert DelayedCall.objects.filter(key__endswith="k").count() == 2
    assert (cancel(key="k"), cancel(key="delayd:k")) == (True, True)
    take(message(key="k", cancel=True))
    assert waiting() == [b"2", b"3"]


def test_a_key_may_have_any_length_and_any_bytes(timeline):
    keys = ["k" * 999, "k" * 1000, "é" * 1000, b"\xff", b"\xfe", "\ud800", "a\0", "a", "A", "a "]
    take(*(message(b"old", key=key) for key in keys))
    take(*(message(b"new", key=key) for key in keys))
    assert waiting() == [b"new"] * len(keys)


def test_the_admin_finds_a_key(timeline, admin_client):
    take(message(key="order:7"), message(key="order:8"))
    call = DelayedCall.objects.get(owner="delayd:order:7")
    page = admin_client.get("/admin/cadence_app/delayedcall/", {"q": "delayd:order:7"})
    assert "delayd:order:8" not in page.text
    assert str(call.id) in page.text
    assert BROKER in admin_client.get(f"/admin/cadence_app/delayedcall/{call.id}/change/").text


def test_a_cancel_sends_the_signal(committing):
    heard = []
    signals.call_cancelled.connect(listen := lambda outcome, **_: heard.append(outcome.task))
    take(message(key="k"))
    take(message(key="k", cancel=True))
    signals.call_cancelled.disconnect(listen)
    assert heard == ["cadence_app.gateway"]


def test_the_size_limit_counts_base64(timeline, settings):
    settings.CADENCE = {"MAX_PAYLOAD": 4000}
    take(message(bytes(2900)))
    with pytest.raises(Malformed, match=r"3,000 bytes.*MAX_PAYLOAD"):
        builder().build(message(bytes(3000)))
    assert waiting() == [bytes(2900)]


def test_rows_are_committed_even_if_the_project_turns_autocommit_off(committing, monkeypatch):
    monkeypatch.setitem(connections.settings["default"], "AUTOCOMMIT", False)
    thread = DatabaseThread()
    thread.submit(lambda: take(message())).result()
    thread.submit(lambda: connection.close()).result()
    assert waiting() == [b"x"]


def test_probing_the_database_changes_nothing(timeline):
    take(message(key="k"), message())
    arming.probe()
    assert waiting() == [b"x", b"x"]


def test_no_context_is_carried(timeline, settings):
    settings.CADENCE = {"CONTEXT": {"tenant": f"{__name__}.tenant"}}
    token = tenant.set("somebody's")
    take(message())
    tenant.reset(token)
    assert DelayedCall.objects.get().context is None


def test_near_messages_go_at_once_in_one_batch_with_or_without_keys(committing):
    take(message(delay=100), message(delay=100, key="k"), message(key="far"))
    assert [len(sent.body[0][0]) for sent in committing.messages] == [2]


def test_only_an_overdue_bound_drops_a_message(timeline):
    take(message(delay=0, overdue=1000), message(delay=0))
    timeline.jump(hours=1)
    timeline.sweep()
    assert states() == {"dropped": 1, "sent": 1}


def test_a_worker_without_the_address_says_so_and_uses_no_other(timeline, monkeypatch):
    monkeypatch.setenv("AMQP_URL", "amqp://user:hunter2@127.0.0.1:2/")
    take(message(delay=0))
    timeline.run_due()
    call = DelayedCall.objects.waiting().get()
    assert f"no URL for the gateway's broker, {BROKER}. Give every worker" in call.reason
    assert "hunter2" not in call.reason + call.traceback


def test_a_format_from_a_later_release_waits_for_a_later_worker(timeline):
    take(message(delay=0))
    DelayedCall.objects.update(payload='[[],{"format":2}]')
    timeline.run_due()
    assert "cannot read format 2" in DelayedCall.objects.waiting().get().reason


def test_an_older_message_does_not_take_the_retry_of_one_that_is_being_sent(timeline, monkeypatch):
    def send(_, messages):
        take(message(b"old", key="k", sent=10, maybe_out_of_order=True))
        return [(each, ConnectionError()) for each in messages]

    monkeypatch.setattr("cadence_app.gateway.task._send", send)
    take(message(b"new", delay=0, key="k", sent=20))
    timeline.run_due()
    assert (waiting(), DelayedCall.objects.count()) == ([b"new"], 1)


def test_a_header_may_come_as_bytes(timeline):
    take(message(b"a", key="k"), message(key=b"k", cancel=b"true"))
    take(message(b"b", delay=None, at=b"2130-01-01T00:00:00Z"))
    assert waiting() == [b"b"]


def test_celery_s_url_is_not_followed_without_its_tls(monkeypatch):
    found = []
    for tls in (False, {"ca_certs": "ca.pem"}):
        conf = SimpleNamespace(broker_write_url="amqp://u:p@broker.invalid//", broker_use_ssl=tls)
        monkeypatch.setattr(address, "celery_app", partial(SimpleNamespace, conf=conf))
        found.append(len(list(address.celery_addresses())))
    assert found == [1, 0]


def test_django_s_error_reports_mask_the_brokers_urls(settings):
    settings.CADENCE = {"GATEWAY_SECRETS": {"orders": "amqp://u:hunter2@broker.invalid/"}}
    assert "hunter2" not in str(SafeExceptionReporterFilter().get_safe_settings()["CADENCE"])
