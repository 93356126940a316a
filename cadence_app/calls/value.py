"""A call as a value, before it is checked or stored."""

from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime, timedelta
from typing import Literal, TypedDict

from celery.canvas import Signature


class Options(TypedDict, total=False):
    """The optional arguments of `delay`, `Delay` and `instance.delays.arm`, except `key`."""

    after: timedelta | None
    at: datetime | None
    expires: datetime | None
    on_conflict: Literal["replace", "keep"]
    max_wait: timedelta | None
    attempts: int
    backoff: timedelta
    partition: str | None
    unchained: bool
    remote: bool
    using: str | None


@dataclass(slots=True)
class Delay:
    """The arguments of `delay()`, for `delay_many()`. They are checked when it is armed."""

    signature: Signature
    _: KW_ONLY
    overdue: timedelta | None
    after: timedelta | None = None
    at: datetime | None = None
    expires: datetime | None = None
    key: str | None = None
    on_conflict: Literal["replace", "keep"] = "replace"
    max_wait: timedelta | None = None
    attempts: int = 5
    backoff: timedelta = timedelta(seconds=10)
    partition: str | None = None
    unchained: bool = False
    remote: bool = False
    using: str | None = None
    #: The owner and the name, set by `instance.delays.build()`.
    owned: tuple[str, str | None] | None = field(default=None, init=False)
