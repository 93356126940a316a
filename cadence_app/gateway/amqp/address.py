"""A broker's address, and the name without a password by which a worker finds it again."""

import os
import re
import ssl
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlsplit

from kombu import Connection

from cadence_app.brokers.base import TIMEOUT
from cadence_app.celeryapp.registry import celery_app
from cadence_app.core.conf import conf
from cadence_app.gateway.amqp import wire
from cadence_app.gateway.errors import UnknownBroker

PORTS = {"amqp": 5672, "pyamqp": 5672, "amqps": 5671}
HEARTBEAT_SECONDS = 20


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

    def connect(self, *, heartbeats: bool) -> tuple[Connection, Any]:
        """A connection, and a channel that leaves bodies as they are."""
        # For amqps, kombu alone would accept any certificate.
        verified = {"cert_reqs": ssl.CERT_REQUIRED, "server_hostname": self.host}
        timeouts = {"read_timeout": TIMEOUT, "write_timeout": TIMEOUT}
        connection = Connection(
            *(self.host, self.user, self.password, self.vhost, self.port),
            transport="pyamqp",
            ssl=self.tls and verified,
            connect_timeout=TIMEOUT,
            heartbeat=self.heartbeat if heartbeats else 0,
            transport_options={"frame_handler": wire.frame_handler, **timeouts},
        )
        connection.ensure_connection(max_retries=0)
        channel = connection.channel()
        channel.auto_decode = False
        # Within a frame, py-amqp would retry a read that does not block for ever.
        transport = channel.connection.transport
        read = transport._read
        transport._read = lambda size, initial=True: read(size, True)
        return connection, channel


def parse(url: Any) -> Address:
    """Its error quotes no part of the URL, as a mistake may have put the password anywhere."""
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


def _among(urls: Iterable[str]) -> Iterator[Address]:
    for url in urls:
        with suppress(ValueError):
            yield parse(url)


def of_celery() -> Iterator[Address]:
    settings = celery_app().conf
    # Its URL does not show that setting, and followed as it is would send the password in clear.
    urls = () if settings.broker_use_ssl else settings.broker_write_url or ()
    return _among(urls.split(";") if isinstance(urls, str) else urls)


def name_of(address: Address) -> str:
    """Its name in CADENCE["GATEWAY_SECRETS"], or else its host, port and virtual host."""
    for name, url in conf().gateway_brokers.items():
        if str(address) in map(str, _among([url])):
            return name
    return str(address)


def find(name: str) -> Address:
    """A worker uses no address that it was not given for this very broker."""
    named = conf().gateway_brokers
    if name in named:
        try:
            return parse(named[name])
        except ValueError as error:
            raise UnknownBroker(f"CADENCE['GATEWAY_SECRETS'][{name!r}] {error}") from None
    for address in (*_among([*named.values(), os.environ.get("AMQP_URL", "")]), *of_celery()):
        if str(address) == name:
            return address
    raise UnknownBroker(
        f"This process has no URL for the gateway's broker, {name}. Give every worker that "
        f"broker's AMQP_URL, or add {name!r}: URL to CADENCE['GATEWAY_SECRETS']."
    )
