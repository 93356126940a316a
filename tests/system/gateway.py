"""Clients that share no code with the gateway, and a look at its rows."""

import time
from collections import Counter, namedtuple

import pika
import psycopg

from harness.waiting import wait_for

Got = namedtuple("Got", "body properties routing_key at")


def start_gateway(site, *options, toml="", **env):
    path = site.directory / f"delayd{len(site.processes)}.toml"
    path.write_text(toml)
    process = site.manage("cadence", "gateway", f"--config={path}", *options, **env)
    process.wait_for_output("Listening to")
    return process


def rows(site, columns="state"):
    with psycopg.connect(site.database_url) as connection:
        return connection.execute(f"SELECT {columns} FROM cadence_app_delayedcall").fetchall()


def reach(site, **counts):
    wait_for(lambda: Counter(s for (s,) in rows(site)) == counts, f"calls to be {counts}")


def replay(site):
    code = "from cadence_app.models import DelayedCall as C; C.objects.replay()"
    assert site.manage("shell", "-c", code).wait() == 0


class Pika:
    def __init__(self, url):
        self.connection = pika.BlockingConnection(pika.URLParameters(url.removesuffix("/")))
        self.channel = self.connection.channel()

    def target(self, name, queue=None, kind="fanout", key=""):
        self.channel.exchange_declare(name, kind, durable=True)
        self.channel.queue_declare(queue or name, durable=True)
        self.channel.queue_bind(queue or name, name, key)

    def send(
        self, body, delay=0, target="out", *, headers=None, properties=None, to="delayd", **more
    ):
        given = {"delay": delay, "target": target, **more}
        table = {f"delayd-{k.replace('_', '-')}": v for k, v in given.items() if v is not None}
        properties = {"delivery_mode": 2, **(properties or {})}
        properties = pika.BasicProperties(headers=table | (headers or {}), **properties)
        self.channel.basic_publish(to, "delayd", body, properties)

    def depth(self, queue):
        return self.channel.queue_declare(queue, passive=True).method.message_count

    def get(self, count, queue="out"):
        got = []
        for method, properties, body in self.channel.consume(queue, inactivity_timeout=60):
            assert method, f"Only {len(got)} of {count} messages came to {queue}."
            self.channel.basic_ack(method.delivery_tag)
            got.append(Got(body, properties, method.routing_key, time.time()))
            if len(got) == count:
                self.channel.cancel()
                return got

    def bodies(self, count, queue="out"):
        return [each.body for each in self.get(count, queue)]
