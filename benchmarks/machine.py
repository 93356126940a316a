"""The hardware and the versions of a run, read from the machine."""

import platform
import re
from pathlib import Path

import psutil
import psycopg

from benchmarks import peers
from harness.servers import Postgres, Redis

PACKAGES = [
    *("django-celery-cadence", "django", "celery", "kombu", "redis", "psycopg"),
    *("django-celery-beat", "celery-redbeat", "procrastinate", "pgqueuer", "asyncpg", "uvloop"),
    *sorted(peers.ACCELERATORS),
]


def describe(postgres: Postgres, redis: Redis) -> str:
    with psycopg.connect(postgres.url) as connection, redis.client() as client:
        database = str(connection.info.parameter_status("server_version")).split()[0]
        broker = client.info("server")["redis_version"]
    versions = peers.versions()
    packages = ", ".join(f"{name} {versions[name]}" for name in PACKAGES if name in versions)
    return (
        f"{_processor()}, {psutil.cpu_count()} logical cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}. "
        f"PostgreSQL {database}, Redis {broker}, Python {platform.python_version()}. "
        f"Packages: {packages}."
    )


def _processor() -> str:
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return model[1] if model else platform.machine()
