"""Restarts during a database outage neither lose a message nor put off its time."""

import signal
import time

import psycopg
import pytest

from harness import queues
from harness.deployment import Deployment
from harness.waiting import wait_for
from tests.system.gateway import Pika, reach, rows, start_gateway
from tests.system.test_gateway_sqs import Client

pytestmark = pytest.mark.system

HOUR = 3_600_000
#: Runs the gateway 25 times in one process, each time until it has met the outage.
RESTARTS = """
import logging
from cadence_app.gateway import config, service
from cadence_app.gateway.amqp.consumer import AmqpConsumer
from cadence_app.brokers.base import drop

class Killed(AmqpConsumer):
    def close(self):
        drop(self.connection)

def stop_at_the_outage(record):
    if "tried again" in record.msg:
        gateway.stop()
    return True

logging.getLogger("cadence_app.gateway").addFilter(stop_at_the_outage)
for _ in range(25):
    gateway = service.Gateway(config.load(None), {consumer}, print, lambda: None)
    gateway.run()
"""
#: The database answers, but takes no call.
REFUSE = "ALTER TABLE cadence_app_delayedcall ADD CONSTRAINT refuse CHECK (false) NOT VALID"
ACCEPT = "ALTER TABLE cadence_app_delayedcall DROP CONSTRAINT refuse"
BROKER_FAULTS = {
    "connection": 'rabbit_networking:close_all_connections("A test")',
    # An unknown delivery tag makes RabbitMQ close a channel, as its consumer timeout does.
    "channel": "[rabbit_channel:do(C, {'basic.ack', 999, false}) || C <- rabbit_channel:list()]",
}


@pytest.fixture
def rabbit(shared):
    queues.remove_all(server := shared("rabbitmq"))
    return server


@pytest.fixture
def client(rabbit):
    client = Pika(rabbit.url)
    client.channel.exchange_declare("delayd", "topic", durable=True)
    client.channel.queue_declare("delayd", durable=True, arguments={"x-queue-type": "quorum"})
    client.channel.queue_bind("delayd", "delayd", "delayd")
    client.channel.confirm_delivery()
    return client


@pytest.fixture
def site(postgres, rabbit, new_database, watch):
    url = new_database(postgres, template="migrated")
    return watch(Deployment(url, "memory://", env={"AMQP_URL": rabbit.url}))


def execute(site, statement):
    with psycopg.connect(site.database_url) as connection:
        connection.execute(statement)


def restart_25_times(site, consumer):
    code = RESTARTS.format(consumer=consumer)
    process = site.manage("shell", "-c", f"exec({code!r}, {{}})")
    assert process.wait() == 0, process.output()


def receipts(site):
    return [due / 1e6 - 3600 for (due,) in rows(site, "due_at")]


def test_a_quorum_input_outlasts_25_kills_while_the_database_is_down(site, postgres, client):
    gateway = start_gateway(site)
    postgres.kill()
    began = time.time()
    client.send(b"in hand", HOUR)
    gateway.wait_for_output("cannot be stored")
    received = time.time()
    gateway.send(signal.SIGTERM)
    assert gateway.wait() == 0
    restart_25_times(site, "Killed")
    postgres.start()
    start_gateway(site)
    reach(site, pending=1)
    assert began <= receipts(site)[0] <= received


def test_it_outlasts_25_restarts_while_the_database_answers_but_stores_nothing(site, client):
    client.channel.queue_declare("copied", durable=True)
    execute(site, REFUSE)
    client.send(b"kept", HOUR, headers={"CC": ["copied"]})
    restart_25_times(site, "AmqpConsumer")
    execute(site, ACCEPT)
    back = time.time()
    start_gateway(site)
    reach(site, pending=1)
    assert receipts(site)[0] < back
    assert client.depth("copied") == 0


def test_a_message_that_was_given_back_does_not_overtake_its_cancel(site, client):
    gateway = start_gateway(site, toml="[amqp]\nqos = 1")
    execute(site, REFUSE)
    client.send(b"cancelled", HOUR, key="k")
    client.send(b"", None, None, key="k", cancel=True)
    gateway.wait_for_output("cannot be stored")
    gateway.send(signal.SIGTERM)
    assert gateway.wait() == 0
    execute(site, ACCEPT)
    client.send(b"last", HOUR)
    start_gateway(site, toml="[amqp]\nqos = 1")
    wait_for(lambda: (None,) in rows(site, "owner"), "the last message")
    assert rows(site).count(("pending",)) == 1


@pytest.mark.parametrize("fault", BROKER_FAULTS)
def test_a_message_that_the_broker_takes_back_is_neither_put_off_nor_copied(
    site, rabbit, client, fault
):
    gateway = start_gateway(site)
    execute(site, REFUSE)
    client.send(b"in hand", HOUR, properties={"message_id": "7"})
    gateway.wait_for_output("cannot be stored")
    received = time.time()
    rabbit.evaluate(BROKER_FAULTS[fault])
    wait_for(lambda: gateway.output().count("Listening to") > 1, "another connection")
    execute(site, ACCEPT)
    last = Pika(rabbit.url)
    last.send(b"last", HOUR, key="last")
    wait_for(lambda: ("delayd:last",) in rows(site, "owner"), "the last message")
    assert [receipt <= received for receipt in sorted(receipts(site))] == [True, False]


def test_on_sqs_a_delay_counts_from_the_first_receipt(postgres, shared, new_database, watch):
    queues.remove_all(sqs := shared("sqs"))
    site = watch(Deployment(new_database(postgres, template="migrated"), "memory://", env=sqs.env))
    (client := Client(sqs)).create("delayd")
    client.send("again", HOUR)
    assert client.sqs.receive_message(QueueUrl=client.url("delayd"), VisibilityTimeout=0)[
        "Messages"
    ]
    received = time.time()
    start_gateway(site, "--broker", "sqs")
    reach(site, pending=1)
    assert received - 5 < receipts(site)[0] <= received + 0.001
