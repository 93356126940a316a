"""Throwaway databases and brokers, each on a free loopback port in a temp directory.

    with Postgres(max_connections=200) as postgres, Redis() as redis:
        connect(postgres.url, redis.url)

A server keeps its port and files across `stop`, `kill` and `start`; leaving the block removes it.
"""

from harness.servers.base import HOST, Database, Server, free_port
from harness.servers.mongodb import MongoDB
from harness.servers.mysql import MariaDB, MySQL
from harness.servers.pgbouncer import PgBouncer
from harness.servers.postgres import NewestPostgres, Postgres
from harness.servers.rabbitmq import QuorumRabbitMQ, RabbitMQ
from harness.servers.redis import Redis
from harness.servers.sqs import SQS

Broker = Redis | RabbitMQ | SQS

DATABASES: dict[str, type[Database]] = {
    "postgres": Postgres,
    "postgres18": NewestPostgres,
    "pgbouncer": PgBouncer,
    "mariadb": MariaDB,
    "mysql": MySQL,
    "mongodb": MongoDB,
}
BROKERS: dict[str, type[Broker]] = {
    "redis": Redis,
    "rabbitmq": RabbitMQ,
    "quorum": QuorumRabbitMQ,
    "sqs": SQS,
}

__all__ = [
    "BROKERS",
    "DATABASES",
    "HOST",
    "SQS",
    "Broker",
    "Database",
    "MariaDB",
    "MongoDB",
    "MySQL",
    "NewestPostgres",
    "PgBouncer",
    "Postgres",
    "QuorumRabbitMQ",
    "RabbitMQ",
    "Redis",
    "Server",
    "free_port",
]
