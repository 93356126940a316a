"""The `cadence_timeline` fixture.

pytest loads this in every project of the environment, so it imports nothing of Django's until a
test asks for the fixture. A `lazy import` would not do: pytest reads every attribute of a plugin.
"""

from collections.abc import Generator, Iterator
from importlib.util import find_spec
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from cadence_app.testing import Timeline

__tracebackhide__ = True

NAME = "cadence_timeline"
TIMELINE = pytest.StashKey["Timeline"]()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"{NAME}(start=None, declared=True, strict=True): options for that fixture"
    )


@pytest.fixture
def cadence_timeline(request: pytest.FixtureRequest, db: None) -> Iterator[Timeline]:
    """An open, strict `cadence_app.testing.Timeline`. The mark of the same name gives options."""
    from cadence_app.testing import Timeline

    options = {"strict": True}
    for mark in reversed(list(request.node.iter_markers(NAME))):
        options |= dict(zip(["start"], mark.args, strict=bool(mark.args))) | mark.kwargs
    with Timeline(**options) as timeline:  # type: ignore[arg-type]
        request.node.stash[TIMELINE] = timeline
        yield timeline


def pytest_runtest_setup(item: pytest.Item) -> None:
    """Say what the fixture lacks, before pytest reports `db` as not found or skips the test."""
    if NAME in getattr(item, "fixturenames", ()) and (missing := _missing_requirement(item.config)):
        pytest.fail(f"The {NAME} fixture needs {missing}", pytrace=False)


def _missing_requirement(config: pytest.Config) -> str | None:
    if not any(
        getattr(plugin, "__name__", None) == "pytest_django.plugin"
        for plugin in config.pluginmanager.get_plugins()
    ):
        return "pytest-django. Install it: pip install pytest-django"
    if find_spec("time_machine") is None:
        return "time-machine. Install it: pip install 'django-celery-cadence[testing]'"
    from django.apps import apps

    if not apps.ready:
        return "Django's settings. Set DJANGO_SETTINGS_MODULE in pytest's configuration."
    if not apps.is_installed("cadence_app"):
        return '"cadence_app" in INSTALLED_APPS.'
    return None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    """Make a target's exception fail the test itself, and not its teardown."""
    timeline = item.stash.get(TIMELINE, None)
    if timeline is None:
        return (yield)
    try:
        yield
    except BaseException as error:
        timeline.conclude(error)
        raise
    try:
        timeline.conclude()
    except AssertionError as failure:
        # The message holds the target's traceback. This hook's would show only pytest's frames.
        raise pytest.fail.Exception(str(failure), pytrace=False) from None
