import pytest
from django.apps import apps
from django.contrib.auth.management import create_permissions
from django.contrib.auth.models import Permission
from django.contrib.contenttypes.models import ContentType

from cadence_app.admin import operation_handler, paging
from tests.admin.support import VERBS
from tests.schedules.support import START


@pytest.fixture
def start():
    return START


@pytest.fixture
def staff(client, django_user_model, timeline):
    """Logs in with those permissions. A bare verb is one on calls."""
    ContentType.objects.clear_cache()
    for label in ("cadence_app", "orders"):
        create_permissions(apps.get_app_config(label), verbosity=0)

    def log_in(*names):
        user, _ = django_user_model.objects.get_or_create(username="staff", is_staff=True)
        codenames = [name if "_" in name else f"{name}_delayedcall" for name in names]
        permissions = list(Permission.objects.filter(codename__in=codenames))
        assert len(permissions) == len(names)
        user.user_permissions.set(permissions)
        client.force_login(user)
        return client

    yield log_in
    ContentType.objects.clear_cache()


@pytest.fixture
def viewer(staff):
    return staff("view", "view_schedule")


@pytest.fixture
def operator(staff):
    schedules = (
        f"{verb}_schedule" for verb in ("view", "inspect", "pause", "resume", "edit", "end")
    )
    return staff("view", "inspect", *VERBS, *schedules, "change_order", "change_customer")


@pytest.fixture
def small(monkeypatch):
    """Every limit is passed by a handful of calls."""
    monkeypatch.setattr(paging, "CAP", 5)
    monkeypatch.setattr(operation_handler, "MAX_LISTED", 3)
