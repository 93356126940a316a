"""A TCP proxy on loopback whose connections can go silent, as a failing load balancer's do."""

import socket
import threading
import time
from contextlib import suppress
from typing import Self
from urllib.parse import urlsplit

from harness.servers import HOST


class Proxy:
    """Stands in front of the database at a URL. Clients reach that database at `url`.

    It holds whatever they send for `delay` seconds, as a long link would.
    """

    def __init__(self, url: str, delay: float = 0) -> None:
        self._delay = delay
        parts = urlsplit(url)
        self._listener, self._port = socket.create_server((HOST, 0)), parts.port
        self._sockets = [self._listener]
        self._silent = threading.Event()
        #: The silent connections on which anything has been sent.
        self.unanswered: set[socket.socket] = set()
        own = parts.netloc.replace(f":{parts.port}", f":{self._listener.getsockname()[1]}")
        # A client of a replica set would learn the member's own address, and go round the proxy.
        query = "directConnection=true" if parts.scheme == "mongodb" else parts.query
        self.url = parts._replace(netloc=own, query=query).geturl()

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        for each in self._sockets:
            _hang_up(each)
            each.close()

    def silence(self, *, new_ones_too: bool = False) -> None:
        """Go on acknowledging what the open connections send, and pass none of it on."""
        self._silent.set()
        if not new_ones_too:
            self._silent = threading.Event()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                server = socket.create_connection((HOST, self._port))
                self._sockets += [client, server]
                for *ends, delay in (client, server, self._delay), (server, client, 0):
                    arguments = *ends, self._silent, delay
                    threading.Thread(target=self._relay, args=arguments, daemon=True).start()

    def _relay(
        self, source: socket.socket, sink: socket.socket, silent: threading.Event, delay: float
    ) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65_536):
                if silent.is_set():
                    self.unanswered.add(source)
                else:
                    time.sleep(delay)
                    sink.sendall(data)
        if not silent.is_set():
            _hang_up(sink)


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
