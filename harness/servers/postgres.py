"""A throwaway PostgreSQL."""

import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg
from psycopg import sql

from harness import binaries
from harness.processes import Process
from harness.servers.base import HOST, Database


class Postgres(Database):
    """PostgreSQL with its durable defaults. Keyword arguments are configuration parameters."""

    stop_signal = signal.SIGINT  # "Fast" shutdown: SIGTERM would wait for every client to leave.
    _program = staticmethod(binaries.postgres)

    @property
    def url(self) -> str:
        return self.url_of("postgres")

    def url_of(self, name: str) -> str:
        return f"postgresql://postgres@{HOST}:{self.port}/{name}"

    def create_database(self, name: str, template: str | None = None) -> str:
        names = sql.Identifier(name), sql.Identifier(template or "template1")
        if template is not None:
            self.disconnect(template)  # It cannot be copied while a pooler keeps sessions open.
        self._execute(sql.SQL("CREATE DATABASE {} TEMPLATE {}").format(*names))
        return self.url_of(name)

    def drop_database(self, name: str) -> None:
        self._execute(sql.SQL("DROP DATABASE {} (FORCE)").format(sql.Identifier(name)))

    def disconnect(self, name: str) -> None:
        """End every session in the database."""
        sessions = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = {}"
        self._execute(sql.SQL(sessions).format(name))

    @contextmanager
    def read_only(self, name: str) -> Iterator[None]:
        """Sessions that are opened within the block stay read-only after it."""
        alter = sql.SQL("ALTER DATABASE {} ").format(sql.Identifier(name))
        self._execute(alter + sql.SQL("SET default_transaction_read_only = on"))
        self.disconnect(name)
        try:
            yield
        finally:
            self._execute(alter + sql.SQL("RESET default_transaction_read_only"))

    def blocked_sessions(self) -> int:
        return self._execute(sql.SQL("SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock'"))

    def _execute(self, statement: sql.SQL | sql.Composed) -> int:
        with psycopg.connect(self.url, autocommit=True) as connection:
            return connection.execute(statement).rowcount

    def _prepare(self) -> Process:
        data = self.directory / "data"
        options = {"cwd": self.directory, **self._owner()}
        initdb = [str(self._program("initdb")), "--no-sync", "--auth=trust", "--no-locale"]
        initdb += ["--encoding=UTF8", "--username=postgres", str(data)]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **options)
        config = {"listen_addresses": HOST, "port": self.port, "unix_socket_directories": ""}
        flags = [f"--{name}={value}" for name, value in (config | self._config).items()]
        return Process([self._program("postgres"), "-D", data, *flags], log=self.log, **options)

    def _answers(self) -> bool:
        return answers(self.url)


class NewestPostgres(Postgres):
    """The PostgreSQL of conda-forge, in place of the machine's own."""

    _program = staticmethod(binaries.newest_postgres)


def answers(url: str) -> bool:
    try:
        with psycopg.connect(url, connect_timeout=5) as connection:
            connection.execute("SELECT 1")
    except psycopg.OperationalError:
        return False
    return True
