"""The bar that a long command shows on a terminal, and nowhere else."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.db import Error
from tqdm import tqdm

from cadence_app.models import DelayedCall
from cadence_app.storage import databases


class Bar(tqdm):  # type: ignore[type-arg]  # Only its stubs are generic.
    """A bar with a thread lock, which leaves the lock of a project's own bars as it is.

    tqdm's default lock is from `multiprocessing`. Making one starts the resource tracker, a child
    process that holds standard error open, so whoever reads it to its end would wait for ever.
    """


Bar.set_lock(threading.RLock())


def progress(what: str, unit: str, total: Callable[[], int]) -> Bar:
    """Draw a bar on standard error, until it closes. `total` is called only if it is shown."""
    bar = Bar(desc=what, unit=f" {unit}", disable=None, leave=False, dynamic_ncols=True)
    if not bar.disable:
        bar.reset(total())
    return bar


def count_calls(**conditions: Any) -> int:
    count = 0
    for alias in databases.aliases():
        with suppress(Error):  # The command reports the error, and goes on in other databases.
            count += DelayedCall.objects.using(alias).filter(**conditions).count()
    return count
