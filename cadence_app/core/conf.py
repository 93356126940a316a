"""The `CADENCE` setting: its keys, their rules, and the timings derived from them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from difflib import get_close_matches
from functools import cache
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver

from cadence_app.core.clock import span

ONE_SECOND = timedelta(seconds=1)
SCHEMA_CARRIER = "cadence_app.propagation.django_tenants.Schema"
CENTURY = timedelta(days=36_500)


def _duration(value: Any) -> bool:
    return isinstance(value, timedelta) and ONE_SECOND <= value <= CENTURY


def _count(value: Any) -> bool:
    return type(value) is int and value > 0


def _rank(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**15


def _name(value: Any) -> bool:
    return isinstance(value, str) and 0 < len(value) <= 255


def _list_of(valid: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list | tuple) and bool(value) and all(map(valid, value))


def _renames(value: Any) -> bool:
    if not isinstance(value, Mapping):
        return False
    return all(map(_name, [*value, *value.values()])) and not set(value) & set(value.values())


def _carriers(value: Any) -> bool:
    if not isinstance(value, Mapping):
        return False
    return all(_name(name) and (path is None or _name(path)) for name, path in value.items())


def _brokers(value: Any) -> bool:
    if not isinstance(value, Mapping):
        return False
    return all(_name(name) and isinstance(url, str) and "://" in url for name, url in value.items())


RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    # django-celery-beat keeps whole seconds: it would store half a second as 0 and flood the queue.
    "DISCRETENESS": (
        lambda value: _duration(value) and not value.microseconds,
        "a timedelta of whole seconds, such as timedelta(seconds=5)",
    ),
    "LEASE": (_duration, "a timedelta of a second or more, such as timedelta(seconds=30)"),
    "RETENTION": (_duration, "a timedelta of a second or more, such as timedelta(days=30)"),
    "REGION": (_rank, "a rank from 0 to 32767"),
    "REGIONS": (_list_of(_rank), "a list of ranks, such as [0, 1]"),
    "RENAMED": (_renames, 'a dict from each old task name to its current one, {"old": "new"}'),
    "MAX_PAYLOAD": (_count, "a number of bytes, such as 1_000_000"),
    "MAX_AHEAD": (_count, "a number of calls, such as 5000"),
    "SHUTDOWN_GRACE": (_duration, "a timedelta of a second or more, such as timedelta(seconds=10)"),
    "MAX_SPAWNED": (_count, "a number of threads, such as 32"),
    "CONTEXT": (_carriers, 'a dict of names and dotted paths, {"tenant": "shop.tenants.current"}'),
    "TENANT": (_name, 'the name of an entry of CONTEXT, such as "tenant"'),
    "TRACING": (lambda value: isinstance(value, bool), "True or False"),
    "QUEUE": (_name, "a queue name"),
    # The key has SECRET in its name, so that Django's error reports mask its URLs.
    "GATEWAY_SECRETS": (_brokers, 'a dict of names and URLs, {"main": "amqp://user:pass@host/"}'),
    "DATABASES": (
        _list_of(lambda alias: _name(alias) and alias in settings.DATABASES),
        'a list of aliases from DATABASES, such as ["default"]',
    ),
}


def uses_django_tenants() -> bool:
    return any(app.partition(".")[0] == "django_tenants" for app in settings.INSTALLED_APPS)


def mistakes() -> Iterator[tuple[str, str]]:
    """Yield each problem with the setting, together with its fix."""
    given = getattr(settings, "CADENCE", {})
    if not isinstance(given, Mapping):
        yield f"CADENCE is {given!r}.", "Make it a dict."
        return
    for key, value in given.items():
        if key not in RULES:
            likely = get_close_matches(str(key).upper(), RULES, n=1)
            fix = f"Did you mean {likely[0]!r}?" if likely else f"Use one of {', '.join(RULES)}."
            yield f"CADENCE has the unknown key {key!r}.", fix
        elif not RULES[key][0](value):
            # The gateway's URLs hold passwords, so they are never shown.
            shown = "malformed" if key == "GATEWAY_SECRETS" else repr(value)
            yield f"CADENCE[{key!r}] is {shown}.", f"Make it {RULES[key][1]}."
    tenant, context = given.get("TENANT"), given.get("CONTEXT", {})
    if _name(tenant) and _carriers(context) and not context.get(tenant):
        yield (
            f"CADENCE['TENANT'] is {tenant!r}, which CADENCE['CONTEXT'] does not carry.",
            f'Add "{tenant}" to CONTEXT, with the path of what holds the current tenant.',
        )
    region, regions = given.get("REGION", 0), given.get("REGIONS")
    if isinstance(regions, list | tuple) and region not in regions:
        yield (
            f"CADENCE['REGIONS'] lacks {region!r}, so calls armed here would never be swept.",
            "Add this deployment's REGION to it.",
        )


@dataclass(frozen=True, kw_only=True)
class Conf:
    """The settings in force. Spans are in microseconds."""

    discreteness: int
    lease: int
    retention: int
    region: int
    #: The ranks to sweep. This deployment's own comes first, so that another rank's backlog does
    #: not make its calls late.
    regions: tuple[int, ...]
    renamed: Mapping[str, str]
    max_payload: int
    max_ahead: int
    shutdown_grace: int
    max_spawned: int
    context: Mapping[str, str | None]
    #: The entry of `context` that names the tenant, if the project has tenants.
    tenant: str | None
    tracing: bool
    queue: str | None
    databases: tuple[str, ...] | None
    gateway_brokers: Mapping[str, str] = field(repr=False)

    @property
    def look_ahead(self) -> int:
        """Return how long before its time a call is sent, which allows for one late sweep."""
        return 2 * self.discreteness

    @property
    def heartbeat(self) -> int:
        return self.lease // 3

    @property
    def recovery_delay(self) -> int:
        """Return how long recovery waits before it checks a silent worker or a missing message."""
        return self.lease // 2

    @property
    def probe_interval(self) -> int:
        return 2 * self.lease

    @property
    def stale_after(self) -> int:
        """Return how long a sweep or a due call may be late before health reports it."""
        return max(6 * self.discreteness, self.lease)


@cache
def conf() -> Conf:
    for mistake in mistakes():
        raise ImproperlyConfigured(" ".join(mistake))
    given = getattr(settings, "CADENCE", {})
    region = given.get("REGION", 0)
    context, tenant = given.get("CONTEXT", {}), given.get("TENANT")
    if tenant is None and uses_django_tenants():
        context, tenant = {"schema": SCHEMA_CARRIER, **context}, "schema"
    return Conf(
        discreteness=span(given.get("DISCRETENESS", timedelta(seconds=5))),
        lease=span(given.get("LEASE", timedelta(seconds=30))),
        retention=span(given.get("RETENTION", timedelta(days=30))),
        region=region,
        regions=tuple(dict.fromkeys([region, *given.get("REGIONS", [])])),
        renamed=given.get("RENAMED", {}),
        max_payload=given.get("MAX_PAYLOAD", 1_000_000),
        max_ahead=given.get("MAX_AHEAD", 5000),
        shutdown_grace=span(given.get("SHUTDOWN_GRACE", timedelta(seconds=10))),
        max_spawned=given.get("MAX_SPAWNED", 32),
        context=context,
        tenant=tenant,
        tracing=given.get("TRACING", False),
        queue=given.get("QUEUE"),
        databases=tuple(given["DATABASES"]) if "DATABASES" in given else None,
        gateway_brokers=given.get("GATEWAY_SECRETS", {}),
    )


@receiver(setting_changed)
def _forget(setting: str, **_: Any) -> None:
    if setting == "CADENCE":
        conf.cache_clear()
