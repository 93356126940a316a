"""The `cadence` command in a project that does not use django-celery-beat."""

import pytest
from django.core.management import CommandError

from tests.moving_in.support import dry_run


def test_import_beat_says_what_to_install(settings):
    settings.INSTALLED_APPS = ["cadence_app"]
    with pytest.raises(CommandError, match=r"Install django-celery-cadence\[beat\]"):
        dry_run()
