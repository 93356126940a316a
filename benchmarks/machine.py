"""The hardware and the versions of a run, read from the machine."""

import platform
import re
import subprocess
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

import kombu
import psutil
import psycopg

from benchmarks import peers
from harness.servers import (
    SQS,
    MariaDB,
    MongoDB,
    MySQL,
    PgBouncer,
    Postgres,
    RabbitMQ,
    Redis,
    Server,
)

OURS = ["django-celery-cadence", "django", "celery", "kombu", "redis", "psycopg"]
WITH_PEERS = [
    *OURS,
    *("django-celery-beat", "celery-redbeat", "procrastinate", "pgqueuer", "asyncpg", "uvloop"),
    *sorted(peers.ACCELERATORS),
]
WITH_DRIVERS = [*OURS, "mysqlclient", "django-mongodb-backend", "pymongo", "amqp", "boto3"]


def describe(
    servers: Iterable[Server], packages: list[str], environments: Iterable[peers.Environment] = ()
) -> str:
    listed = list_packages(packages, peers.own_versions(), environments)
    return (
        f"{_processor()}, {psutil.cpu_count()} logical cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}. "
        f"{', '.join(dict.fromkeys(map(_version, servers)))}, Python {platform.python_version()}. "
        f"Packages: {listed}."
    )


def list_packages(
    packages: list[str], ours: dict[str, str], environments: Iterable[peers.Environment]
) -> str:
    """List each package's version, and that of any peer's environment in which it differs."""
    listed: dict[str, str] = dict(ours)
    for environment in environments:
        for name, version in environment.versions().items():
            if ours.get(name, version) != version:
                listed[name] += f" ({version} in `{environment.directory.name}`)"
            listed.setdefault(name, version)
    return ", ".join(f"{name} {listed[name]}" for name in packages if name in listed)


def _version(server: Server) -> str:
    match server:
        case Postgres():
            with psycopg.connect(server.url) as connection:
                version = str(connection.info.parameter_status("server_version"))
            return f"PostgreSQL {version.split()[0]}"
        case PgBouncer():
            banner = subprocess.check_output([server.process.command[0], "--version"], text=True)
            return banner.splitlines()[0]
        case MariaDB() | MySQL():
            with server.cursor() as cursor:
                cursor.execute("SELECT VERSION()")
                return f"{type(server).__name__} {cursor.fetchone()[0].partition('-')[0]}"
        case MongoDB():
            with server.client() as mongo:
                return f"MongoDB {mongo.server_info()['version']}"
        case Redis():
            with server.client() as client:
                return f"Redis {client.info('server')['redis_version']}"
        case RabbitMQ():
            with kombu.Connection(server.url) as amqp:
                return f"RabbitMQ {amqp.connection.server_properties['version']}"
        case SQS():
            return f"moto {metadata.version('moto')}"
    raise TypeError(f"Cannot tell the version of {server.name}.")


def _processor() -> str:
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return model[1] if model else platform.machine()
