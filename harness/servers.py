"""Throwaway PostgreSQL, Redis and RabbitMQ, each on a free loopback port in a temp directory.

    with Postgres(max_connections=200) as postgres, Redis() as redis:
        connect(postgres.url, redis.url)

A server keeps its port and files across `stop`, `kill` and `start`; leaving the block removes it.
"""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Self

import kombu
import psycopg
import redis
from psycopg import sql

from harness import binaries
from harness.processes import Process

HOST = "127.0.0.1"


def free_port() -> int:
    """A free port below the ephemeral range, so no client takes it while its server is down."""
    while True:
        port = 16_000 + secrets.randbelow(9_000)
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        return port


class Server(ABC):
    stop_signal = signal.SIGTERM

    def __init__(self) -> None:
        self.name = type(self).__name__.lower()
        self.port = free_port()
        self.directory = Path(tempfile.mkdtemp(prefix=f"cadence-{self.name}-"))
        self.log = self.directory / f"{self.name}.log"
        try:
            self.process = self._prepare()
        except BaseException:
            shutil.rmtree(self.directory)
            raise

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @property
    @abstractmethod
    def url(self) -> str: ...

    @property
    def pid(self) -> int:
        return self.process.pid

    def start(self) -> Self:
        """Start it and wait until it answers."""
        self.process.start().wait_until(self._answers, f"{self.name} to answer", timeout=120)
        return self

    def stop(self) -> None:
        self.process.stop(self.stop_signal)

    def kill(self) -> None:
        self.process.kill()

    def restart(self) -> None:
        self.stop()
        self.start()

    def freeze(self) -> None:
        """Keep every connection open and answer none."""
        self.process.freeze()

    def thaw(self) -> None:
        self.process.thaw()

    def revive(self) -> None:
        """Undo a freeze, stop or kill, if there was one."""
        if self.process.running:
            self.thaw()
        else:
            self.start()

    def close(self) -> None:
        self.stop()
        shutil.rmtree(self.directory, ignore_errors=True)

    @abstractmethod
    def _prepare(self) -> Process:
        """Write the server's files, and return its process, not yet started."""

    @abstractmethod
    def _answers(self) -> bool: ...


class Postgres(Server):
    """PostgreSQL with its durable defaults. Keyword arguments are configuration parameters."""

    stop_signal = signal.SIGINT  # "Fast" shutdown: SIGTERM would wait for every client to leave.

    def __init__(self, **config: object) -> None:
        self._config = config
        super().__init__()

    @property
    def url(self) -> str:
        return self.url_of("postgres")

    def url_of(self, database: str) -> str:
        return f"postgresql://postgres@{HOST}:{self.port}/{database}"

    def create_database(self, name: str, template: str = "template1") -> str:
        """Create a database, empty or as a copy of `template`, and return its URL."""
        names = sql.Identifier(name), sql.Identifier(template)
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(sql.SQL("CREATE DATABASE {} TEMPLATE {}").format(*names))
        return self.url_of(name)

    def _prepare(self) -> Process:
        data = self.directory / "data"
        options = {"cwd": self.directory, **self._owner()}
        initdb = [str(binaries.postgres("initdb")), "--no-sync", "--auth=trust", "--no-locale"]
        initdb += ["--encoding=UTF8", "--username=postgres", str(data)]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **options)
        config = {"listen_addresses": HOST, "port": self.port, "unix_socket_directories": ""}
        flags = [f"--{name}={value}" for name, value in (config | self._config).items()]
        return Process([binaries.postgres("postgres"), "-D", data, *flags], log=self.log, **options)

    def _owner(self) -> dict[str, Any]:
        """PostgreSQL refuses to run as root, so root hands the directory to `nobody`."""
        if os.geteuid() != 0:
            return {}
        nobody = pwd.getpwnam("nobody")
        os.chown(self.directory, nobody.pw_uid, nobody.pw_gid)
        return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def _answers(self) -> bool:
        try:
            psycopg.connect(self.url, connect_timeout=5).close()
        except psycopg.OperationalError:
            return False
        return True


class Redis(Server):
    """Redis with nothing on disk, so it comes back empty. Keyword arguments are directives."""

    def __init__(self, **config: object) -> None:
        self._config = config
        super().__init__()

    @property
    def url(self) -> str:
        return f"redis://{HOST}:{self.port}/0"

    def client(self) -> redis.Redis:
        return redis.Redis.from_url(self.url, socket_timeout=30)

    def wipe(self) -> None:
        """Lose every message, leaving connections open."""
        with self.client() as client:
            client.flushall()

    def _prepare(self) -> Process:
        command: list[str | Path] = [binaries.find("redis-server", "redis-server")]
        for name, value in ({"bind": HOST, "port": self.port, "save": ""} | self._config).items():
            command += [f"--{name.replace('_', '-')}", str(value)]
        return Process(command, log=self.log, cwd=self.directory)

    def _answers(self) -> bool:
        try:
            with self.client() as client:
                return bool(client.ping())
        except redis.RedisError:
            return False


class RabbitMQ(Server):
    """One RabbitMQ node with a port mapper of its own, so it never meets the machine's."""

    @property
    def url(self) -> str:
        return f"amqp://guest:guest@{HOST}:{self.port}//"

    def start(self) -> Self:
        if not self._epmd.running:
            self._epmd.start()
        return super().start()

    def wipe(self) -> None:
        """Crash, and come back with no queues and no messages."""
        self.kill()
        shutil.rmtree(self.directory / "data")
        self.start()

    def close(self) -> None:
        self.kill()
        self._epmd.kill()
        super().close()

    def _prepare(self) -> Process:
        env = self._environment()
        epmd = [binaries.find("epmd", "rabbitmq-server")]
        self._epmd = Process(epmd, log=self.directory / "epmd.log", env=env)
        (self.directory / "rabbitmq.conf").write_text(f"listeners.tcp.1 = {HOST}:{self.port}\n")
        (self.directory / "plugins").write_text("[].\n")
        return Process([binaries.rabbitmq()], log=self.log, env=env, cwd=self.directory)

    def _environment(self) -> dict[str, str]:
        files = {
            "HOME": "",
            "RABBITMQ_CONF_ENV_FILE": "rabbitmq-env.conf",
            "RABBITMQ_CONFIG_FILE": "rabbitmq.conf",
            "RABBITMQ_ADVANCED_CONFIG_FILE": "advanced.config",
            "RABBITMQ_ENABLED_PLUGINS_FILE": "plugins",
            "RABBITMQ_MNESIA_BASE": "data",
            "RABBITMQ_LOG_BASE": "logs",
        }
        return {name: str(self.directory / file) for name, file in files.items()} | {
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(free_port()),
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_NODENAME": f"cadence{self.port}@localhost",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1}",
        }

    def _answers(self) -> bool:
        try:
            with kombu.Connection(self.url, connect_timeout=5) as connection:
                connection.connect()
        except (OSError, kombu.exceptions.OperationalError):
            return False
        return True
