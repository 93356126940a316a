"""Which deployments sweep which ranks. A deployment is known by its rank and by its broker."""

import hashlib
import json
import re
from typing import Any, NamedTuple

from celery.utils.functional import maybe_list

from cadence_app.celeryapp.registry import celery_app
from cadence_app.celeryapp.routing import own_queue
from cadence_app.core import clock
from cadence_app.core.conf import conf
from cadence_app.models import Mark

#: The header in which a tick carries its beat's `address`. A worker uses that in place of its own,
#: because workers may reach one broker by many names.
HEADER = "cadence_via"
#: The address of a sweep that no beat asked for, such as a booked one. It leaves no entry.
UNKNOWN = "unknown"

ADDRESS = "[0-9a-f]{12}"
ENTRY = re.compile(rf"sweeper:(\d+):(\d+):({ADDRESS}):(\d+)")

#: The transport options that choose a broker, or a part of one.
PLACES = ("global_keyprefix", "master_name", "queue_name_prefix", "region")
LOOPBACK = re.compile(r"^(127\.0\.0\.1|\[::1\])(?=:|$)")
USUAL_PORT = re.compile(r":(6379|5671|5672)$")


class Sweeper(NamedTuple):
    """A deployment that has swept `rank` lately."""

    rank: int
    home: int
    address: str


def address() -> str:
    """Return a digest of where this process sends ticks. No user name or password goes into it."""
    settings = celery_app().conf
    urls = ";".join(maybe_list(settings.broker_write_url or "")).split(";")
    options = [settings.broker_transport_options.get(name) for name in PLACES]
    text = json.dumps([sorted(set(map(_place, urls))), options, own_queue().name], default=str)
    return hashlib.blake2b(text.encode(), digest_size=6).hexdigest()


def _place(url: str) -> tuple[str, str]:
    """Return the server and the virtual host, written in one way."""
    server, _, path = url.partition("://")[2].partition("?")[0].rpartition("@")[2].partition("/")
    server = USUAL_PORT.sub("", LOOPBACK.sub("localhost", server.lower()))
    return server, "" if path.lower() in ("0", "/", "%2f") else path


def sender(header: Any) -> str:
    """Return the address in a tick's header, or `UNKNOWN`."""
    return header if isinstance(header, str) and re.fullmatch(ADDRESS, header) else UNKNOWN


def entry(rank: int, via: str) -> str:
    """Return the name of the mark which says that this deployment sweeps a rank.

    The name includes how long the mark is valid, because regions may sweep at different rates.
    """
    settings = conf()
    return f"sweeper:{rank}:{settings.region}:{via}:{settings.stale_after}"


def sweepers(using: str) -> set[Sweeper]:
    """Return the deployments that have swept each rank lately."""
    marks = Mark.objects.using(using).filter(name__startswith="sweeper:").values_list("name", "at")
    now, found = clock.now(), set()
    for name, at in marks:
        if match := ENTRY.fullmatch(name):
            rank, home, via, life = match.groups()
            if abs(now - clock.instant(at)) <= int(life):
                found.add(Sweeper(int(rank), int(home), via))
    return found
