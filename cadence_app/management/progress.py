"""The bar that a long command shows on a terminal, and nowhere else."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from django.db import Error
from tqdm import tqdm

from cadence_app.models import DelayedCall
from cadence_app.storage import databases


def progress(what: str, unit: str, total: Callable[[], int]) -> tqdm[NoReturn]:
    """On standard error, and erased at the end. `total` is asked only if the bar is shown."""
    bar = tqdm(desc=what, unit=f" {unit}", disable=None, leave=False, dynamic_ncols=True)
    if not bar.disable:
        bar.reset(total())
    return bar


def count_calls(**conditions: Any) -> int:
    count = 0
    for alias in databases.aliases():
        with suppress(Error):  # The work itself reports it, and may go on in the other databases.
            count += DelayedCall.objects.using(alias).filter(**conditions).count()
    return count
