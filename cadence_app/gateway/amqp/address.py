"""A broker's address, and the name without a password by which a worker finds it again."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlsplit

from cadence_app.celeryapp.registry import celery_app
from cadence_app.core.conf import conf
from cadence_app.gateway.errors import UnknownBroker

PORTS = {"amqp": 5672, "pyamqp": 5672, "amqps": 5671}
HEARTBEAT_SECONDS = 20
#: The first is the gateway's alone. The second is delayd's, and many applications' too.
VARIABLES = ("DELAYD_AMQP_URL", "AMQP_URL")


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    vhost: str
    tls: bool
    user: str = field(repr=False)
    password: str = field(repr=False)
    heartbeat: int = HEARTBEAT_SECONDS

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"amqp://{host}:{self.port}/{quote(self.vhost, safe='')}"


def parse(url: Any) -> Address:
    """Parse the URL. The error quotes none of it, as a slip may have put the password anywhere."""
    with suppress(AttributeError, KeyError, ValueError):
        parts = urlsplit(url.strip())
        usual_port, host = PORTS[parts.scheme], parts.hostname or "localhost"
        rest = parts.path + parts.query + parts.fragment
        if "://" in url and url.strip().isprintable() and "@" not in rest:
            return Address(
                host="127.0.0.1"
                if host == "localhost" and parts.scheme != "amqps"
                else _checked_host(host),
                port=parts.port or usual_port,
                vhost=unquote(parts.path[1:]) or "/",
                tls=parts.scheme == "amqps",
                user=unquote(parts.username or "guest"),
                password=unquote("guest" if parts.password is None else parts.password),
                heartbeat=int(parse_qs(parts.query).get("heartbeat", [HEARTBEAT_SECONDS])[0]),
            )
    raise ValueError(
        'is not an AMQP URL. Write "amqp://user:password@host:5672/vhost", '
        "with any / ? # or @ in a part as %2F %3F %23 or %40."
    )


def _checked_host(host: str) -> str:
    if not re.fullmatch(r"[\w.:%-]+", host):
        raise ValueError
    return host


def _parse_valid(urls: Iterable[str]) -> Iterator[Address]:
    for url in urls:
        with suppress(ValueError):
            yield parse(url)


def celery_addresses() -> Iterator[Address]:
    settings = celery_app().conf
    # The URL does not show `broker_use_ssl`, so following it would send the password in clear.
    urls = () if settings.broker_use_ssl else settings.broker_write_url or ()
    return _parse_valid(urls.split(";") if isinstance(urls, str) else urls)


def name_of(address: Address) -> str:
    """Return the broker's name in CADENCE["GATEWAY_SECRETS"], or else its URL without a login."""
    for name, url in conf().gateway_brokers.items():
        if str(address) in map(str, _parse_valid([url])):
            return name
    return str(address)


def find(name: str) -> Address:
    """Return the address of the broker with this name. It never falls back on another broker."""
    named = conf().gateway_brokers
    if name in named:
        try:
            return parse(named[name])
        except ValueError as error:
            raise UnknownBroker(f"CADENCE['GATEWAY_SECRETS'][{name!r}] {error}") from None
    for address in (
        *_parse_valid([*named.values(), *(os.environ.get(each, "") for each in VARIABLES)]),
        *celery_addresses(),
    ):
        if str(address) == name:
            return address
    raise UnknownBroker(
        f"This process has no URL for the gateway's broker, {name}. Give every worker that "
        f"broker's AMQP_URL, or add {name!r}: URL to CADENCE['GATEWAY_SECRETS']."
    )
