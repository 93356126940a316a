"""The shop's Django project: its database URLs, migrations, admin and beat's scheduler."""

import re
from datetime import timedelta
from importlib.util import find_spec

import pytest
from django.apps import apps
from django.contrib.contenttypes.models import ContentType
from django.core.management import call_command
from django.db import IntegrityError
from django.utils import timezone
lazy from django_celery_beat.models import ClockedSchedule, CrontabSchedule, PeriodicTask
lazy from django_celery_beat.schedulers import DatabaseScheduler

from orders.transactions import atomic
from project.celery import app
from project.databases import from_url


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("mongodb://127.0.0.1/shop", "shop"),
        ("mongodb://me:a%2Fb@one:1,two:2,[::1]:3/shop?replicaSet=rs0&w=majority", "shop"),
        ("mongodb+srv://me:secret@cluster.example.com/caf%C3%A9?tlsCAFile=/etc/ca.pem", "café"),
        ("mongodb://one?tlsCAFile=/etc/ca.pem", ""),
    ],
)
def test_a_mongodb_url_reaches_the_driver_whole(url, name):
    assert from_url(url) == {"ENGINE": "django_mongodb_backend", "HOST": url, "NAME": name}


@pytest.mark.parametrize(("scheme", "engine"), [("postgres", "postgresql"), ("mysql", "mysql")])
def test_a_sql_url_is_taken_apart(scheme, engine):
    database = from_url(f"{scheme}://me:a%2Fb@one:1/shop?connect_timeout=3")
    parts = [database[key] for key in ("ENGINE", "PASSWORD", "HOST", "PORT", "NAME", "OPTIONS")]
    assert parts == [
        f"django.db.backends.{engine}",
        "a/b",
        "one",
        1,
        "shop",
        {"connect_timeout": 3},
    ]


def test_a_sqlite_url_can_change_one_option_and_keep_the_rest():
    options = from_url("sqlite:////srv/shop.sqlite3?timeout=5")["OPTIONS"]
    assert (options["timeout"], options["transaction_mode"]) == (5, "IMMEDIATE")


@pytest.mark.django_db(databases="__all__")
def test_the_migrations_match_the_models():
    labels = {"admin", "auth", "contenttypes", "django_celery_beat", "orders"} & {*apps.app_configs}
    call_command("makemigrations", *labels, check=True, dry_run=True, verbosity=0)


def test_a_username_is_unique(admin_user, django_user_model):
    with pytest.raises(IntegrityError):
        atomic(django_user_model.objects.create)(username=admin_user.username)


def test_the_admin_has_its_styles(client):
    assert b"--primary" in client.get("/static/admin/css/base.css").getvalue()


def test_every_list_and_form_of_the_admin_opens(admin_client, order):
    links = set(re.findall(r'href="(/admin/\w+/\w+/(?:add/)?)"', admin_client.get("/admin/").text))
    assert {"/admin/auth/user/add/", "/admin/cadence_app/delayedcall/"} < links
    assert ("/admin/django_celery_beat/periodictask/" in links) == bool(
        find_spec("django_celery_beat")
    )
    assert {link for link in links if admin_client.get(link).status_code != 200} == set()


@pytest.mark.beat
@pytest.mark.django_db(transaction=True)
def test_beat_follows_what_is_entered_in_the_admin(admin_client):
    ContentType.objects.clear_cache()  # The admin's log needs rows that a flush may have deleted.
    scheduler = DatabaseScheduler(app=app)
    hourly = CrontabSchedule.objects.create(minute="0", hour="*")
    now = ClockedSchedule.objects.create(clocked_time=timezone.now())
    later = ClockedSchedule.objects.create(clocked_time=timezone.now() + timedelta(days=1))
    tasks = "/admin/django_celery_beat/periodictask/"
    common = {"task": "orders.tasks.lapse", "enabled": "on", "args": "[]", "kwargs": "{}"}
    for fields in (
        {"name": "hourly", "crontab": str(hourly.pk)},
        {"name": "now", "clocked": str(now.pk), "one_off": "on"},
        {"name": "later", "clocked": str(later.pk), "one_off": "on"},
    ):
        assert admin_client.post(f"{tasks}add/", common | fields).status_code == 302
    assert {"hourly", "now", "later"} & set(scheduler.schedule) == {"hourly", "now"}

    chosen = str(PeriodicTask.objects.get(name="hourly").pk)
    assert admin_client.get(f"{tasks}{chosen}/change/").status_code == 200
    crontab = f"/admin/django_celery_beat/crontabschedule/{hourly.pk}/change/"
    assert "hourly" in admin_client.get(crontab).text
    assert "hourly" in admin_client.get(tasks, {"q": "hour"}).text
    admin_client.post(tasks, {"action": "toggle_tasks", "_selected_action": chosen})
    assert "hourly" not in scheduler.schedule
    assert admin_client.post(f"{tasks}{chosen}/delete/", {"post": "yes"}).status_code == 302
    assert (
        "Added."
        in admin_client.get(f"{tasks}{PeriodicTask.objects.get(name='now').pk}/history/").text
    )
