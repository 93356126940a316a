"""Makes boto3's client, and names an SQS endpoint so that a worker can find it again."""

from functools import cache
from typing import Any
from urllib.parse import urlsplit

import boto3
from botocore.config import Config

from cadence_app.brokers.base import TIMEOUT
from cadence_app.brokers.sqs_requests import CLIENT_CONFIG
from cadence_app.core.conf import conf
from cadence_app.core.forks import register_at_fork
from cadence_app.gateway.errors import UnknownBroker

#: A poll is never abandoned, or its messages would stay hidden. So a stop may take this long.
POLL_SECONDS = 4


@cache
def client(region: str | None, endpoint: str | None = None) -> Any:
    """Credentials, and by default the endpoint, are found as by any program that uses boto3."""
    config = Config(**CLIENT_CONFIG | {"read_timeout": TIMEOUT + POLL_SECONDS})
    return boto3.Session(region_name=region).client("sqs", endpoint_url=endpoint, config=config)


register_at_fork(after_in_child=client.cache_clear)


def _host(sqs: Any) -> str:
    return str(urlsplit(sqs.meta.endpoint_url).netloc.rpartition("@")[2])


def name_of(sqs: Any, queue_url: str) -> str:
    account = queue_url.split("/")[-2]
    return f"sqs://{_host(sqs)}/{sqs.meta.region_name}/{account}"


def find(name: str) -> tuple[Any, str]:
    """Return the client and the account. A stored name never decides where credentials go."""
    host, region, account = name.removeprefix("sqs://").split("/")
    sqs = client(region, endpoint := conf().gateway_brokers.get(name))
    if endpoint is None and _host(sqs) != host:
        raise UnknownBroker(
            f"The message came from {host}, but this process reaches SQS at {_host(sqs)}. Give "
            f"every worker the gateway's AWS_ENDPOINT_URL, or add {name!r}: endpoint to "
            "CADENCE['GATEWAY_SECRETS']."
        )
    return sqs, account
