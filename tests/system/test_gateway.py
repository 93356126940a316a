"""The gateway on a real RabbitMQ, with pika as its client. Celery itself is on Redis."""

import gzip
import os
import random
import signal
import socket
import ssl
import struct
import subprocess
import time
from collections import Counter
from datetime import UTC, datetime
from unittest import mock

import amqp
import pika
import pytest

from harness import queues
from harness.deployment import Deployment
from harness.proxy import Proxy
from harness.servers import HOST, RabbitMQ
from harness.waiting import wait_for
from tests.system.gateway import Pika, reach, replay, rows, start_gateway
from tests.system.support import QUICK, logged

pytestmark = pytest.mark.system

HOUR = 3_600_000


@pytest.fixture
def rabbit(shared):
    queues.remove_all(server := shared("rabbitmq"))
    return server


@pytest.fixture
def site(postgres, redis, rabbit, new_database, watch):
    url = new_database(postgres, template="migrated")
    return watch(Deployment.on(url, redis, cadence=QUICK, env={"AMQP_URL": rabbit.url}))


@pytest.fixture
def client(rabbit):
    client = Pika(rabbit.url)
    client.target("out")
    return client


def test_a_delayd_client_gets_its_messages_back_in_due_order_and_unchanged(site, client):
    site.sweeper(), site.worker(concurrency=1), start_gateway(site)
    # As delayd declares them: RabbitMQ refuses a declaration that differs.
    client.channel.exchange_declare("delayd", "topic", durable=True)
    client.channel.queue_declare("delayd", durable=True)
    client.send(b"warm")
    client.get(1)

    client.send(b"replaced", HOUR, key="k")
    client.send(b"cancelled", HOUR, key="c")
    reach(site, done=1, pending=2)  # In one batch with what follows, they would get no row.
    began = time.time()
    for delay in 1000, 10, 500:
        client.send(b"%d" % delay, delay)
    client.send(b"1500", 1500, key="k")
    client.send(b"", None, None, key="c", cancel=True)
    client.send(b"2000", None, at=round(began * 1000) + 2001)
    got = client.get(5)
    assert [each.body for each in got] == [b"10", b"500", b"1000", b"1500", b"2000"]
    assert all(each.at >= began + int(each.body) / 1000 for each in got)

    odd = {
        b"": {},
        bytes(range(256)) * 2900: {"correlation_id": b"\xff\x00\xfe"},
        b"{not json": {"content_type": "application/json", "content_encoding": "utf-8"},
        "é".encode("utf-16-be"): {"content_encoding": "utf-16", "correlation_id": "7"},
        gzip.compress(b"x"): {"content_encoding": "gzip", "content_type": b"\xff"},
    }
    for body, properties in odd.items():
        client.send(body, headers={"compression": "application/x-gzip"}, properties=properties)
    for body, properties, routing_key, _ in client.get(len(odd)):
        given = {name: value for name, value in vars(properties).items() if value is not None}
        assert given.pop("message_id")
        assert given.pop("timestamp") >= int(began)
        assert (given, routing_key) == (odd.pop(body) | {"delivery_mode": 2}, "")
    reach(site, done=11, cancelled=1)
    assert client.depth("out") == client.depth("delayd-dead") == 0


class Raw(bytes):
    """A value that is already in AMQP's encoding."""


@pytest.fixture
def raw_values():
    encode = pika.data._encode_value

    def encode_value(pieces, value, depth):
        if not isinstance(value, Raw):
            return encode(pieces, value, depth)
        pieces.append(bytes(value))
        return len(value)

    with mock.patch.object(pika.data, "_encode_value", encode_value):
        yield


def test_what_is_malformed_is_set_aside_and_holds_up_nothing(site, client, raw_values):
    gateway = start_gateway(site, toml='[gateway]\nallow = ["out", "celery*", "delayd"]')
    client.channel.queue_declare("celery", durable=True)
    past_9999 = Raw(b"T" + struct.pack(">Q", 10**15))
    deep = b"V"
    for _ in range(2000):
        deep = b"A" + struct.pack(">I", len(deep)) + deep
    bad = {
        "delayd-delay is missing": {"delay": None, "properties": {"expiration": "60000"}},
        "delayd-delay is 'soon'": {"delay": "soon", "headers": {"CC": ["celery"], "mine": 1}},
        "default exchange": {"target": "", "routing_key": "celery"},
        "Celery's own": {"target": "celery.pidbox"},
        "gateway's own": {"target": "delayd"},
        "allow list": {"target": "other"},
        "255 bytes": {"routing_key": "é" * 200},
        "MAX_PAYLOAD": {},
    }
    kinds = {
        "b": "b",
        "B": "B",
        "s": "h",
        "u": "H",
        "I": "i",
        "i": "I",
        "l": "q",
        "f": "f",
        "d": "d",
    }
    delays = [Raw(kind.encode() + struct.pack(f">{form}", 100)) for kind, form in kinds.items()]
    for reason, message in bad.items():
        client.send(reason.encode() + bytes(750_000 * (reason == "MAX_PAYLOAD")), **message)
        client.send(b"good", delays.pop())
    client.send(b"good", delays.pop(), headers={"a": past_9999, b"\xff": 1, "b": Raw(deep)})
    client.channel.exchange_declare("all", "fanout")
    client.channel.queue_bind("delayd", "all")
    directives = {
        "delayd-delay": 0,
        "delayd-target": "out",
        "delayd-key": Raw(b"S\0\0\0\3\xed\xa0\x80"),
    }
    client.channel.basic_publish("all", b"\xff", b"good", pika.BasicProperties(headers=directives))
    client.send(b"good", None, at=datetime.now(UTC))
    for body, properties, *_ in (dead := client.get(len(bad), "delayd-dead")):
        assert body.rstrip(b"\0").decode() in properties.headers["delayd-error"]
        assert (properties.expiration, properties.delivery_mode) == (None, 2)
    assert dead[1].properties.headers.keys() == {
        "delayd-delay",
        "delayd-target",
        "delayd-error",
        "mine",
    }
    client.send(b"poison", None, at=past_9999)
    wait_for(lambda: client.depth("delayd-dead"), "a dead letter that pika could not read either")
    assert logged(site, "delayd-at is a value that cannot be decoded")
    assert (len(rows(site)), client.depth("celery")) == (11, 0)
    assert gateway.output().count("Listening to") == 1

    client.channel.queue_delete("delayd-dead")
    client.send(b"later", "never")
    wait_for(lambda: gateway.output().count("Listening to") == 2, "the queue to be made again")
    assert client.bodies(1, "delayd-dead") == [b"later"]


def test_a_bad_target_fails_alone_and_can_be_replayed(site, client):
    start_gateway(site, toml="[gateway]\nattempts = 2\nbackoff = 0")
    client.target("second", queue="out")
    client.target("doomed")
    client.target("picky", kind="direct", key="yes")
    client.channel.exchange_declare("inner", "fanout", internal=True)
    site.sweeper(), site.worker(concurrency=1)
    client.send(b"proof", target="doomed")
    client.get(1, "doomed")
    client.channel.exchange_delete("doomed")

    targets = ["out", "missing", "second", "picky", "out", "doomed", "second", "inner"] * 5
    for number, target in enumerate(targets):
        client.send(b"%d" % number, HOUR, target)
    client.send(b"routed", HOUR, "picky", routing_key="yes")
    reach(site, done=1, pending=41)
    code = "from cadence_app.models import DelayedCall as C; C.objects.run_now()"
    assert site.manage("shell", "-c", code).wait() == 0
    reach(site, done=22, failed=20)
    assert client.depth("out") == 20
    assert client.bodies(20) == [b"%d" % number for number in range(0, 40, 2)]
    assert client.get(1, "picky")[0].routing_key == "yes"
    ends = rows(site, "state, attempt, shared, reason")
    assert Counter(end[:3] for end in ends if end[0] == "done")["done", 1, True] == 21
    assert {attempt for state, attempt, *_ in ends if state == "failed"} == {2}
    for words in "no exchange 'missing'", "no exchange 'doomed'", "No queue takes", "internal":
        assert sum(words in (reason or "") for *_, reason in ends) == 5

    client.target("missing")
    replay(site)
    assert sorted(map(int, client.bodies(5, "missing"))) == list(range(1, 40, 8))


def test_a_redelivered_message_does_not_overwrite_a_newer_one(site, client):
    start_gateway(site).stop()
    for key, properties in ("stamped", {"timestamp": 1_900_000_000}), ("bare", {}):
        client.send(b"old", 2000, key=key, properties=properties)
    wait_for(lambda: client.depth("delayd") == 2, "the old messages")
    holder = client.connection.channel()  # As a gateway that is about to die.
    assert all(holder.basic_get("delayd")[0] for _ in range(2))
    start_gateway(site)
    for key in "stamped", "bare":
        client.send(key.encode(), 2000, key=key, properties={"timestamp": 1_900_000_001})
    wait_for(lambda: len(rows(site)) == 2, "the new messages")
    holder.close()
    wait_for(lambda: (2,) in rows(site, "armings"), "the redelivery")
    site.sweeper(), site.worker(concurrency=1)
    assert sorted(client.bodies(2)) == [b"old", b"stamped"]


def test_two_brokers_on_one_database_each_get_their_own(
    postgres, rabbit, client, new_database, watch
):
    with RabbitMQ() as other:
        url = new_database(postgres, template="migrated")
        cadence = QUICK | {"GATEWAY_SECRETS": {"other": other.url}}
        # The first is also Celery's broker, so nothing more need be said of it.
        site = watch(Deployment.on(url, rabbit, cadence=cadence, env={"AMQP_URL": ""}))
        start_gateway(site, toml='gateway.allow = ["out"]')
        start_gateway(site, toml=f'amqp.url = "{other.url}"\ngateway.shared = false')
        (second := Pika(other.url)).target("out")
        client.send(b"first", key="k")
        second.send(b"second", key="k")
        wait_for(lambda: len(rows(site)) == 2, "both to be stored")
        site.sweeper(), site.worker("--queues=unrelated", concurrency=1)
        assert (client.bodies(1), second.bodies(1)) == ([b"first"], [b"second"])
        assert "guest" not in repr(rows(site, "*")) + "".join(site.logs().values()).replace(
            "amqp://guest:**@", ""
        )


def outlast_a_silent_client(rabbit, heartbeat):
    """Wait until RabbitMQ has dropped a client that sends no heartbeats."""
    notice = f"missed heartbeats from client, timeout: {heartbeat}s"
    before = rabbit.process.output().count(notice)
    silent = amqp.Connection(f"{HOST}:{rabbit.port}", heartbeat=heartbeat)
    silent.connect()
    wait_for(lambda: rabbit.process.output().count(notice) > before, "a silent client's end")
    silent.collect()


def test_it_holds_its_messages_through_a_database_outage(site, postgres, rabbit, client):
    gateway = start_gateway(site, AMQP_URL=f"{rabbit.url}?heartbeat=1")
    client.send(b"before", HOUR)
    reach(site, pending=1)
    postgres.freeze()
    sent = time.time()
    for number in range(15):
        client.send(b"%d" % number, HOUR)
    wait_for(lambda: client.depth("delayd") == 5, "the gateway to take what it may")
    outlast_a_silent_client(rabbit, heartbeat=2)
    assert client.depth("delayd") == 5
    postgres.kill()
    gateway.wait_for_output("cannot be stored")
    back = time.time()
    postgres.start()
    reach(site, pending=16)
    assert gateway.output().count("Listening to") == 1
    received = [due / 1e6 - 3600 for (due,) in rows(site, "due_at")]
    assert sum(sent <= moment < back for moment in received) == 10

    postgres.freeze()
    client.send(b"in hand", HOUR)
    client.send(b"in hand", HOUR)
    wait_for(lambda: client.depth("delayd") == 0, "the gateway to take them")
    gateway.send(signal.SIGTERM)
    assert gateway.wait(30) == 0
    wait_for(lambda: client.depth("delayd") == 2, "the messages to come back")


@pytest.mark.slow
def test_it_goes_on_after_its_database_connection_goes_silent(site, client):
    with Proxy(site.database_url) as proxy:
        gateway = start_gateway(site, DATABASE_URL=proxy.url)
        client.send(b"before", HOUR)
        reach(site, pending=1)
        proxy.silence()
        client.send(b"after", HOUR)

        reach(site, pending=2)
        assert "cannot be stored" in gateway.output()


def test_a_refused_password_is_not_logged(site, rabbit):
    url = rabbit.url.replace(":guest@", ":hunter2@")
    gateway = site.manage("cadence", "gateway", f"--config={os.devnull}", AMQP_URL=url)
    gateway.wait_for_output("ACCESS_REFUSED")
    gateway.send(signal.SIGTERM)
    assert gateway.wait() == 0
    assert "hunter2" not in gateway.output()


def test_amqps_trusts_only_a_known_certificate(site):
    pem = site.directory / "server.pem"
    make = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=t -addext subjectAltName=IP:{HOST}"
    subprocess.run([*make.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)

    def greeting(**env):
        with socket.create_server((HOST, 0)) as server:
            server.settimeout(60)
            url = f"amqps://user:password@{HOST}:{server.getsockname()[1]}/"
            site.manage("cadence", "gateway", f"--config={os.devnull}", AMQP_URL=url, **env)
            with context.wrap_socket(server.accept()[0], server_side=True) as client:
                return client.recv(4)

    assert greeting(SSL_CERT_FILE=str(pem)) == b"AMQP"
    with pytest.raises(ssl.SSLError, match="UNKNOWN_CA"):
        greeting()


def test_sigterm_in_a_flood_loses_and_repeats_nothing(site, client):
    gateway = start_gateway(site, toml="[amqp]\nqos = 3")
    gateway.freeze()
    client.channel.tx_select()
    for number in range(5000):
        client.send(b"%d" % number, HOUR)
    client.channel.tx_commit()
    gateway.thaw()
    wait_for(lambda: rows(site), "the first row", interval=0.001)
    gateway.send(signal.SIGTERM)
    assert gateway.wait() == 0
    assert 0 < client.depth("delayd") == 5000 - len(rows(site))
    assert not client.channel.basic_get("delayd")[0].redelivered


@pytest.mark.slow
def test_ten_thousand_messages_outlive_kills_and_a_broker_restart(site, rabbit, client):
    site.sweeper()
    victims = [start_gateway(site), start_gateway(site), site.worker()]
    chance = random.Random(8)

    def stored():
        return rows(site, "count(*)")[0][0]

    for first in range(0, 10_000, 1000):
        client.channel.tx_select()
        for number in range(first, first + 1000):
            key = f"k{number}" if number % 5 == 0 else None
            client.send(b"%d" % number, chance.randrange(2000), key=key)
        midway = stored() + chance.randrange(1, 500)
        client.channel.tx_commit()
        wait_for(lambda midway=midway: stored() >= midway, "the intake to begin")
        if first == 5000:
            rabbit.kill()
            rabbit.start()
            client = Pika(rabbit.url)
        else:
            victim = victims[first // 1000 % 3]
            victim.kill()
            victim.start().wait_for_output("ready." if victim is victims[2] else "Listening to")
    got = Counter()
    for method, _, body in client.channel.consume("out", auto_ack=True, inactivity_timeout=90):
        assert method, f"{10_000 - len(got)} messages are lost."
        got[int(body)] += 1
        if len(got) == 10_000:
            break
    assert sorted(got) == list(range(10_000))
    assert logged(site, "The broker cannot be used")
    assert not logged(site, "guest")
