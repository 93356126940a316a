from kombu import Exchange, Queue, binding

from project.celery import app
from tests.gateway.support import refused


def test_what_is_refused_by_default():
    names = [
        *("", " ", "\n", "amq.default", "AMQ.Default", "celery\r\n", "amq.rabbitmq.trace"),
        *("celery", "celery.cadence", "celery.pidbox", "reply.celery.pidbox", "celeryev", "C.dq2"),
        *("celery_delayed_0", "shop_celery_delayed_delivery", "delayd", "delayd-dead"),
    ]
    assert refused([*names, "outbox", "amq.topic", "celeryac"]) == names


def test_the_projects_own_queues_and_what_feeds_them_are_refused(celery_conf, monkeypatch):
    fed = Queue("fed", [binding(Exchange("amq.topic"), "#")])
    queues = app.amqp.Queues([Queue("video", Exchange("media")), fed])
    monkeypatch.setitem(vars(app.amqp), "queues", queues)
    celery_conf(task_routes={"a.*": {"queue": "routed", "exchange": "amq.direct"}, "b": "plain"})
    names = ["video", "media", "fed", "amq.topic", "routed", "amq.direct", "plain"]
    assert refused([*names, "amq.fanout"]) == names


def test_the_exchanges_that_feed_the_input_are_refused():
    assert refused(["amq.topic", "amq.direct"], bind=("amq.topic",)) == ["amq.topic"]


def test_an_allow_list_only_narrows():
    names = ["outbox", "outbox2", "orders-eu", "celery"]
    assert refused(names, allow=("outbox", "orders-*", "celery")) == ["outbox2", "celery"]


def test_a_reserved_name_can_be_given_up_but_not_the_default_exchange():
    names = ("celery", "amq.default")
    assert refused([*names, "celeryev"], unreserved=names) == ["amq.default", "celeryev"]
