"""The gateway's connections to RabbitMQ, which pass messages through without decoding them."""

import ssl
from typing import Any

from amqp.transport import SSLTransport, TCPTransport
from kombu import Connection
from kombu.transport import pyamqp

from cadence_app.brokers.base import TIMEOUT
from cadence_app.brokers.confirms import SOCKET_TIMEOUTS
from cadence_app.gateway.amqp import wire
from cadence_app.gateway.amqp.address import Address


class _TimesOutWithinFrame:
    """Lets every read time out. In the middle of a frame, py-amqp would retry one for ever."""

    def _read(self, size: int, initial: bool = True) -> Any:
        return super()._read(size, True)  # type: ignore[misc]


class _TCPTransport(_TimesOutWithinFrame, TCPTransport):
    pass


class _SSLTransport(_TimesOutWithinFrame, SSLTransport):
    pass


class _Connection(pyamqp.Connection):
    def Transport(
        self,
        host: str,
        connect_timeout: float,
        ssl: Any,
        read_timeout: float,
        write_timeout: float,
        **options: Any,
    ) -> Any:
        return (_SSLTransport if ssl else _TCPTransport)(
            host,
            connect_timeout=connect_timeout,
            ssl=ssl,
            read_timeout=read_timeout,
            write_timeout=write_timeout,
            **options,
        )


class _KombuTransport(pyamqp.Transport):
    Connection = _Connection


def connect(address: Address, *, heartbeats: bool) -> Connection:
    """Return an open connection. Give its channels `auto_decode=False`, to keep bodies as bytes."""
    # For amqps, kombu alone would accept any certificate.
    verified = {"cert_reqs": ssl.CERT_REQUIRED, "server_hostname": address.host}
    connection = Connection(
        *(address.host, address.user, address.password, address.vhost, address.port),
        transport=_KombuTransport,
        ssl=address.tls and verified,
        connect_timeout=TIMEOUT,
        heartbeat=address.heartbeat if heartbeats else 0,
        transport_options={"frame_handler": wire.frame_handler, **SOCKET_TIMEOUTS},
    )
    return connection.ensure_connection(max_retries=0)
