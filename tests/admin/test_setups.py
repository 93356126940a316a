"""Other sites, other databases, and no admin at all."""

import html
import re
import subprocess
import sys

import django
import pytest
from django.contrib import admin
from django.contrib.contenttypes.models import ContentType
from django.db import connections
from django.test.utils import CaptureQueriesContext
from django.utils.csp import CSP

from cadence_app.admin import DelayedCallAdmin
from cadence_app.models import DelayedCall
from cadence_app.testing import Timeline
from tests.admin.support import (
    LIST,
    OVERVIEW,
    SCHEDULES,
    VERBS,
    choose,
    confirm,
    history,
    listed,
    page,
)
from tests.calls.test_routers import CallsElsewhere
from tests.sample.models import Document
from tests.sample.tasks import note
from tests.schedules.support import hourly
from tests.support import HOUR, arm, state

two_databases = pytest.mark.django_db(transaction=True, databases=["default", "other"])


@pytest.fixture
def timeline(db):
    ContentType.objects.clear_cache()
    with Timeline() as timeline:
        yield timeline
    ContentType.objects.clear_cache()


@pytest.mark.urls("tests.admin.site")
def test_a_custom_site_links_only_to_itself(timeline, admin_client):
    document = Document.objects.create()
    call = document.delays.arm(note.s("a"), after=HOUR, overdue=None)
    for url in (LIST, OVERVIEW, page(call), page(document)):
        text = admin_client.get(url.replace("/admin/", "/ops/")).text
        assert '"/ops/cadence_app/delayedcall/' in text
        assert '"/admin/' not in text

    text = admin_client.get(page(document).replace("/admin/", "/editors/")).text
    assert ("pending" in text, "delayedcall/" in text) == (True, False)
    added = admin_client.post("/ops/sample/document/add/", {"text": "new"})
    assert (added.status_code, Document.objects.count()) == (302, 2)
    assert "cadence-inline" not in admin_client.get("/ops/sample/document/add/").text


@two_databases
def test_under_a_router_every_page_reads_where_calls_are_written(timeline, admin_client, settings):
    settings.DATABASE_ROUTERS = [CallsElsewhere()]
    call, schedule = arm(note.s("a")), hourly()
    with CaptureQueriesContext(connections["default"]) as on_default:
        for url in (LIST, OVERVIEW, SCHEDULES, page(call), page(schedule)):
            assert admin_client.get(url).status_code == 200
        confirm(admin_client, choose(admin_client, "cancel", [call]))

    assert (state(call), len(history())) == ("cancelled", 1)
    assert [query for query in on_default if "cadence_app_" in query["sql"]] == []
    del settings.DATABASE_ROUTERS  # Or the tables that it hides would not be emptied.


@two_databases
def test_calls_in_a_second_database_are_a_filter_away(timeline, admin_client):
    here, there = arm(note.s("a")), arm(note.s("b"), using="other")
    assert (listed(admin_client), listed(admin_client, database="other")) == ([here.id], [there.id])
    assert admin_client.get(LIST, {"database": "nowhere"}).status_code == 404

    text = admin_client.get(LIST, {"database": "other"}).text
    url = html.unescape(re.search(f'href="({page(there)}[^"]*)"', text)[1])
    cancel = admin_client.get(url).context["buttons"][0]["url"]
    confirm(admin_client, admin_client.get(cancel))
    assert (state(here), state(there)) == ("pending", "cancelled")


def test_a_subclass_keeps_its_own_actions_beside_the_operations(rf, admin_user):
    class WithExport(DelayedCallAdmin):
        actions = ["export"]

        def export(self, request, queryset): ...

    request = rf.get(LIST)
    request.user = admin_user
    choices = WithExport(DelayedCall, admin.site).get_action_choices(request)[1:]

    assert [name for name, _ in choices] == [*VERBS, "export"]
    assert choices[1] == ("run", "Run selected calls now")


def test_a_page_has_the_breadcrumbs_that_this_django_styles(timeline, admin_client):
    def element(url):
        return re.findall(r'<(\w+) class="breadcrumbs"', admin_client.get(url).text)

    assert element(OVERVIEW) == element("/admin/auth/user/") != []


def test_the_stylesheet_and_the_script_carry_the_csp_nonce(timeline, admin_client, settings):
    policy = "django.middleware.csp.ContentSecurityPolicyMiddleware"
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, policy]
    settings.SECURE_CSP = {"default-src": [CSP.NONCE]}
    processors = {"context_processors": ["django.template.context_processors.csp"]}
    settings.TEMPLATES = [settings.TEMPLATES[0] | {"OPTIONS": processors}]
    response = admin_client.get(OVERVIEW)

    [nonce] = re.findall("'nonce-(.+)'", response["Content-Security-Policy"])
    assert re.findall(r'/cadence/[\w.]+" nonce="([^"]+)"', response.text) == [nonce] * 2


if django.VERSION >= (6, 1):

    def test_the_operations_are_not_actions_of_a_change_form(rf, admin_user):
        request = rf.get(LIST)
        request.user = admin_user
        get_actions = admin.site.get_model_admin(DelayedCall).get_actions

        assert get_actions(request, admin.ActionLocation.CHANGE_FORM) == {}
        listed = get_actions(request, admin.ActionLocation.CHANGE_LIST)
        assert tuple(action.name for action in listed.values()) == VERBS


def test_cadence_works_without_the_admin():
    program = """
import sys, django
from django.conf import settings
from django.core.management import call_command
settings.configure(
    INSTALLED_APPS=["cadence_app"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
)
django.setup()
call_command("migrate", verbosity=0)
from cadence_app.models import DelayedCall
print(DelayedCall.objects.run_now(), "cadence_app.admin" in sys.modules)
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.stdout == "0 False\n", ran.stderr
