"""Nothing that comes before a good message may keep it from being stored."""

import select
import signal
import socket
import threading

import psycopg
import pytest

from harness import queues
from harness.deployment import Deployment
from harness.servers import HOST
from tests.system.gateway import Pika, reach, start_gateway

pytestmark = pytest.mark.system

HOUR = 3_600_000


@pytest.fixture
def rabbit(shared):
    queues.remove_all(server := shared("rabbitmq"))
    return server


@pytest.fixture
def site(postgres, rabbit, new_database, watch):
    url = new_database(postgres, template="migrated")
    return watch(Deployment(url, "memory://", env={"AMQP_URL": rabbit.url}))


def test_a_full_dead_letter_queue(site, rabbit):
    client, full = Pika(rabbit.url), {"x-max-length": 1, "x-overflow": "reject-publish"}
    client.channel.queue_declare("delayd-dead", durable=True, arguments=full)
    gateway = start_gateway(site)
    for _ in range(12):
        client.send(b"bad", "never")
    client.send(b"good", HOUR)
    reach(site, pending=1)

    assert gateway.output().count("Listening") == 1
    gateway.stop()
    assert client.bodies(11, "delayd") == [b"bad"] * 11


def test_a_message_that_the_database_refuses(site, rabbit):
    with psycopg.connect(site.database_url) as connection:
        # A data error, like that of a key which the database's encoding cannot hold.
        connection.execute("ALTER TABLE cadence_app_delayedcall ALTER owner TYPE varchar(10)")
    start_gateway(site)
    client = Pika(rabbit.url)
    client.send(b"bad", HOUR, key="far too long")
    client.send(b"good", HOUR)
    reach(site, pending=1)
    assert client.bodies(1, "delayd-dead") == [b"bad"]


def test_a_link_that_stalls_within_a_frame(site, rabbit):
    listener, cut, ends = socket.create_server((HOST, 0)), threading.Event(), []

    def relay():
        near, far = listener.accept()[0], socket.create_connection((HOST, rabbit.port))
        ends.extend([near, far])
        while True:
            for end in select.select(ends, [], [])[0]:
                if end is far and cut.is_set():
                    seen = b""
                    while bytes(3000) not in seen:
                        seen += far.recv(65536)
                    near.sendall(seen[:-500])
                    return
                (far if end is near else near).sendall(end.recv(65536))

    threading.Thread(target=relay, daemon=True).start()
    port = listener.getsockname()[1]
    gateway = start_gateway(site, AMQP_URL=f"amqp://guest:guest@{HOST}:{port}/?heartbeat=4")
    cut.set()
    client = Pika(rabbit.url)
    client.send(b"whole", HOUR)
    client.send(bytes(3000), HOUR)
    reach(site, pending=1)

    gateway.wait_for_output("will be tried again")
    gateway.send(signal.SIGTERM)
    assert gateway.wait() == 0
    for end in (listener, *ends):
        end.close()
