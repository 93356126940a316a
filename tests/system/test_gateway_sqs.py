"""The gateway on moto's SQS, with boto3 as its client."""

import signal
import time
from datetime import UTC, datetime

import pytest

from cadence_app.core import clock
from cadence_app.gateway.stored_message import StoredMessage
from harness import queues
from harness.deployment import Deployment
from harness.waiting import wait_for
from tests.gateway.support import refused
from tests.system.gateway import reach, replay, rows, start_gateway
from tests.system.support import QUICK

pytestmark = pytest.mark.system

HOUR = 3_600_000
SQS = ("--broker", "sqs")


class Client:
    def __init__(self, server):
        self.sqs = server.client()

    def create(self, *names, **attributes):
        for name in names:
            given = attributes | ({"FifoQueue": "true"} if name.endswith(".fifo") else {})
            self.sqs.create_queue(QueueName=name, Attributes=given)

    def url(self, name):
        return self.sqs.get_queue_url(QueueName=name)["QueueUrl"]

    def send(self, body, delay="0", target="out", *, to="delayd", extra=(), options=None, **more):
        given = {"delay": delay, "target": target, **more}
        named = {f"delayd-{name.replace('_', '-')}": value for name, value in given.items()}
        attributes = {
            name: {"DataType": "Number" if type(v) is int else "String", "StringValue": str(v)}
            for name, v in (dict.fromkeys(extra, "x") | named).items()
            if v is not None
        }
        self.sqs.send_message(
            QueueUrl=self.url(to), MessageBody=body, MessageAttributes=attributes, **options or {}
        )

    def get(self, count, queue="out"):
        got = []

        def enough():
            if queue not in [u.rpartition("/")[2] for u in self.sqs.list_queues()["QueueUrls"]]:
                return False
            everything = {"MessageAttributeNames": ["All"], "AttributeNames": ["All"]}
            url = self.url(queue)
            for message in self.sqs.receive_message(QueueUrl=url, **everything).get("Messages", ()):
                self.sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
                got.append(message)
            return len(got) == count

        wait_for(enough, f"{count} messages in {queue}", interval=0.01)
        return got

    def counts(self, queue="delayd"):
        """Visible, and hidden."""
        names = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
        answer = self.sqs.get_queue_attributes(QueueUrl=self.url(queue), AttributeNames=names)
        return tuple(int(answer["Attributes"][name]) for name in names)


@pytest.fixture
def sqs(shared):
    queues.remove_all(server := shared("sqs"))
    return server


@pytest.fixture
def client(sqs):
    client = Client(sqs)
    client.create("delayd", "out")
    return client


@pytest.fixture
def site(postgres, redis, sqs, client, new_database, watch):
    url = new_database(postgres, template="migrated")
    return watch(Deployment.on(url, redis, cadence=QUICK, env=sqs.env))


def test_a_delayd_client_gets_its_messages_back_in_due_order_and_unchanged(site, client):
    site.sweeper(), site.worker(concurrency=1), start_gateway(site, *SQS)
    client.send(text := ' <é> \U0001f600 "\\u0000" &amp;\r\n\t')
    assert client.get(1)[0]["Body"] == text
    client.send("replaced", HOUR, key="k")
    client.send("cancelled", HOUR, key="c")
    reach(site, done=1, pending=2)  # In one batch with what follows, they would get no row.
    began = time.time()
    for delay in "1000", 10, "500":
        client.send(str(delay), delay)
    client.send("1500", 1500, key="k")
    client.send("-", None, None, key="c", cancel="true")
    got = client.get(4)
    assert [each["Body"] for each in got] == ["10", "500", "1000", "1500"]
    for each in got:
        assert int(each["Attributes"]["SentTimestamp"]) + 1 >= began * 1000 + int(each["Body"])
        [(name, date)] = each["MessageAttributes"].items()
        assert name == "x-delayd-date"
        assert (
            began - 1
            <= datetime.strptime(date["StringValue"], "%a, %d %b %Y %H:%M:%S %z").timestamp()
            <= time.time()
        )
    reach(site, done=5, cancelled=1)
    assert client.counts() == client.counts("out") == (0, 0)


def test_bad_messages_and_targets_harm_no_neighbour(site, client):
    client.create("in.fifo", "out.fifo")
    client.create("small", MaximumMessageSize="1024")
    messages = [
        {"body": "soon", "delay": "soon", "extra": list("abcdefgh")},
        {"body": "celery-cadence", "target": "celery-cadence"},
        {"body": "no URL", "target": client.url("out")},
        {"body": "missing", "target": "missing"},
        {"body": "x" * 2000, "target": "small"},
        {"body": "fits", "target": "small"},
        *({"body": "same", "target": "out.fifo"} for _ in range(12)),
        {"body": "grouped", "target": "out.fifo", "routing_key": "mine"},
    ]
    for number, message in enumerate(messages):
        options = {"MessageGroupId": "given", "MessageDeduplicationId": str(number)}
        client.send(**message, to="in.fifo", options=options)
    toml = "[gateway]\nattempts = 2\nbackoff = 0"
    start_gateway(site, *SQS, toml=toml, DELAYD_SQS_QUEUE_NAME="in.fifo")
    dead = client.get(3, "in-dead.fifo")
    for each in dead:
        assert each["Body"] in each["MessageAttributes"]["delayd-error"]["StringValue"]
    assert len(kept := dead[0]["MessageAttributes"]) == 10
    assert {"delayd-delay", "delayd-target"} < set(kept)

    site.sweeper(), site.worker(concurrency=1)
    reach(site, done=14, failed=2)
    groups = [each["Attributes"]["MessageGroupId"] for each in client.get(13, "out.fifo")]
    assert sorted(groups) == ["given"] * 12 + ["mine"]
    assert client.counts("small") == (1, 0)
    client.create("missing")
    replay(site)
    assert client.get(1, "missing")[0]["Body"] == "missing"


def test_on_sqs_celerys_names_are_refused_as_kombu_spells_them(celery_conf):
    celery_conf(broker_transport_options={"queue_name_prefix": "shop-"})
    names = ["shop-celery", "shop-celery-cadence", "w1-celery-pidbox", "in.fifo", "in-dead.fifo"]
    assert refused([*names, "shop-mail"], broker="sqs", sqs_queue="in.fifo") == names


def test_an_older_message_that_comes_later_does_not_overwrite_a_newer_one(site, client):
    client.send("old", HOUR, key="k")
    url = client.url("delayd")
    [held] = client.sqs.receive_message(QueueUrl=url, VisibilityTimeout=600)["Messages"]
    start_gateway(site, *SQS)
    client.send("new", HOUR, key="k")
    before = wait_for(lambda: rows(site, "payload"), "the newer message")
    handle = held["ReceiptHandle"]
    client.sqs.change_message_visibility(QueueUrl=url, ReceiptHandle=handle, VisibilityTimeout=0)
    wait_for(lambda: client.counts() == (0, 0), "the older message to be deleted")
    assert rows(site, "payload") == before


def test_it_outlasts_outages_and_gives_back_what_it_cannot_store(site, postgres, sqs, client):
    gateway = start_gateway(site, *SQS, toml="[sqs]\nvisibility_timeout = 3")
    sqs.kill()
    gateway.wait_for_output("The broker cannot be used")
    sqs.start()
    wait_for(lambda: gateway.output().count("Listening to") > 1, "another connection")
    postgres.kill()
    client.send("held", HOUR)
    gateway.wait_for_output("cannot be stored")
    assert "Messages" not in client.sqs.receive_message(
        QueueUrl=client.url("delayd"), WaitTimeSeconds=4
    )
    postgres.start()
    reach(site, pending=1)
    wait_for(lambda: client.counts() == (0, 0), "it to be deleted")
    gateway.kill()

    gateway = start_gateway(site, *SQS, toml="[sqs]\nvisibility_timeout = 600")
    postgres.kill()
    client.send("given back", HOUR)
    gateway.wait_for_output("cannot be stored")
    gateway.send(signal.SIGTERM)
    assert gateway.wait() == 0
    wait_for(lambda: client.counts() == (1, 0), "it to be visible again", timeout=10)


def test_the_date_is_as_delayd_writes_it(monkeypatch):
    from cadence_app.gateway.sqs import publisher  # It needs boto3.

    now = clock.instant(datetime(2006, 1, 2, 15, 4, 5, 999, tzinfo=UTC))
    monkeypatch.setattr(clock, "now", lambda: now)
    [(_, entry)] = publisher._entries([StoredMessage("sqs://", "id", "out", b"x")])
    date = entry["MessageAttributes"]["x-delayd-date"]["StringValue"]
    assert date == "Mon, 02 Jan 2006 15:04:05 +0000"
