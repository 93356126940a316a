"""The admin in Chromium.

With SCREENSHOTS=DIR it keeps a picture of each page. `overview-light-wide.png` is the README's.
"""

import os
import random
import re
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal
from itertools import product
from pathlib import Path

import pytest
from celery import signature
from django.db.models import F
from playwright.sync_api import expect, sync_playwright

from cadence_app import Delay, delay_many
from cadence_app.models import DelayedCall
from cadence_app.testing import Timeline
from harness.deployment import ROOT
from harness.processes import Process
from orders import shop
from tests.admin import support
from tests.support import DAY, HOUR, MINUTE, NOW, arm

pytestmark = pytest.mark.system
PATIENCE = 180
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
FAILING = """
from datetime import timedelta
from cadence_app import delay
from orders.tasks import lapse
delay(lapse.s(2), after=timedelta(0), overdue=None, attempts=1)
"""


@pytest.fixture
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "Install Chromium, and put it on PATH."
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


def reload_until(page, text):
    for _ in range(PATIENCE * 4):
        if page.get_by_text(text).count():
            return
        page.wait_for_timeout(250)
        page.reload()
    pytest.fail(f"{text!r} never came:\n{page.inner_text('#content')}")


def test_an_operator_finds_reschedules_cancels_and_replays_a_call(browser, tmp_path):
    env = dict.fromkeys(["DATABASE_URL", "CALLS_DATABASE_URL", "BROKER_URL"], "")
    env |= {"VAR_DIR": str(tmp_path / "var"), "ORDER_DEADLINE_SECONDS": "3600"}
    env |= {"DJANGO_SETTINGS_MODULE": "project.settings"}
    command = [sys.executable, "-u", "-m", "project.run"]
    with Process(command, log=tmp_path / "run.log", env=env, cwd=ROOT) as run:
        run.wait_for_output("Ctrl-C stops", PATIENCE)
        told = dict(re.findall(r"^(\w+) {2,}(\S+)", run.output(), re.MULTILINE))
        page = browser.new_page(timezone_id="Asia/Tokyo")

        def click(name, role="link"):
            page.get_by_role(role, name=name, exact=True).first.click()

        def place_order():
            page.get_by_label("Amount").fill("25")
            click("Place order", "button")
            expect(page.get_by_role("heading")).to_contain_text("is pending")

        def leave_for(url):
            """A pending order's page reloads itself, which would abort a slow navigation."""
            page.goto("about:blank")
            page.goto(url)

        page.goto(told["Shop"])
        page.get_by_label("Email").fill("customer@example.com")
        click("Sign up", "button")
        place_order()

        leave_for(told["Admin"])
        page.get_by_label("Username").fill(told["Username"])
        page.get_by_label("Password").fill(told["Password"])
        click("Log in", "button")
        expect(page.get_by_text("Times in Asia/Tokyo")).to_be_visible()
        page.locator("#searchbar").fill("orders.order:1")
        page.keyboard.press("Enter")
        expect(page.locator("#result_list tbody tr")).to_have_count(1)
        page.locator("#result_list").get_by_role("link", name="orders.tasks.lapse").click()

        click("Reschedule")
        page.get_by_label("Or at").fill("2099-01-02T09:30")
        click("Yes, reschedule", "button")
        expect(page.get_by_text("It is due at 2099-01-02 09:30:00 JST.")).to_be_visible()
        expect(page.locator('time[datetime="2099-01-02T00:30:00+00:00"]')).to_be_visible()

        click("orders.order:1")
        click("Cancel")
        click("Yes, cancel", "button")
        expect(page.get_by_text("Cancelled 1 call.")).to_be_visible()
        expect(page.locator(".cadence-inline .cadence-state")).to_have_text("cancelled")

        # It fails for want of the second order, which is then placed.
        arming = [sys.executable, "manage.py", "shell", "-c", FAILING]
        subprocess.run(arming, env=os.environ | env, cwd=ROOT, check=True)
        page.goto(told["Shop"].rstrip("/") + support.OVERVIEW)
        reload_until(page, "Order 2 is not committed yet")
        overview = page.url
        page.goto(told["Shop"])
        place_order()
        order = page.url

        leave_for(overview)
        page.get_by_role("row", name="DoesNotExist").get_by_role("link").click()
        page.locator("#action-toggle").check()
        page.get_by_label("Action:").select_option("replay")
        click("Run", "button")
        click("Yes, replay", "button")
        expect(page.get_by_text("Replayed 1 call.")).to_be_visible()
        page.goto(order)
        expect(page.get_by_role("heading")).to_have_text("Order 2 is lapsed")


@pytest.fixture
def busy_shop(transactional_db, settings, mailoutbox):
    """A day of trade, on a clock that then stands still. Gives the pages to look at."""
    settings.ORDER_DEADLINE, chance = 3 * HOUR, random.Random(1)
    with Timeline(datetime(2027, 3, 1, 9, 20, tzinfo=UTC)) as timeline:
        for number in range(72):
            customer = shop.sign_up(f"customer{number}@example.com")
            order = shop.place(customer, Decimal(20))
            if chance.random() < 0.4:
                shop.approve(order)
            if number % 20 == 5:
                failure = arm(signature("orders.tasks.lapse", [9000 + number]), NOW, attempts=3)
                arm(signature("orders.tasks.follow_up", [number]), -HOUR, overdue=MINUTE)
            timeline.advance(20 * MINUTE)
        news = signature("orders.tasks.send_news", [1, "Spring sale"])
        delay_many(
            Delay(news, after=chance.triangular(0, 7, 1) * DAY, overdue=DAY) for _ in range(900)
        )
        # On a stopped clock nothing is ever late.
        for pk in list(DelayedCall.objects.filter(attempt__gt=0, history=None).values_list("pk")):
            late = int(chance.lognormvariate(8, 0.5))
            DelayedCall._base_manager.filter(pk=pk[0]).update(due_at=F("due_at") - late)
        schedule = customer.delays.schedule(
            news, name="digest", cron="0 9 * * MON", missed="latest", overlap="skip"
        )
        yield {
            "overview": support.OVERVIEW,
            "list": support.LIST + "?task=orders.tasks.lapse",
            "call": support.page(failure),
            "reschedule": support.doing(DelayedCall.objects.waiting().first(), "reschedule"),
            "customer": support.page(customer),
            "schedules": support.SCHEDULES,
            "schedule": support.page(schedule),
            "edit": f"{support.SCHEDULES}{schedule.pk}/edit/",
        }


def strict_policy(get_response):
    def middleware(request):
        response = get_response(request)
        response["Content-Security-Policy"] = "default-src 'self'"
        return response

    return middleware


@pytest.fixture
def site(settings, live_server, busy_shop, admin_client):
    """Before the browser, whose event loop would make Django refuse queries."""
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, f"{__name__}.strict_policy"]
    live_server.thread.httpd.get_app().application.load_middleware()
    return live_server.url, admin_client.cookies["sessionid"].value


def test_every_page_fits_its_window_under_a_strict_policy(site, busy_shop, browser, tmp_path):
    (url, session), complaints = site, []
    pictures = Path(os.environ.get("SCREENSHOTS") or tmp_path)
    for scheme, (size, width) in product(["light", "dark"], [("wide", 1360), ("narrow", 390)]):
        view = {"width": width, "height": 800}
        page = browser.new_page(color_scheme=scheme, viewport=view, timezone_id="UTC")
        page.context.add_cookies([{"name": "sessionid", "value": session, "url": url}])
        page.on("console", lambda message: complaints.append((message.text, message.location)))
        page.on("pageerror", lambda error: complaints.append((str(error), {"url": ""})))
        for name, path in busy_shop.items():
            response = page.goto(url + path)
            assert (response.status, bool(response.headers["content-security-policy"])) == (
                200,
                True,
            )
            page.screenshot(path=pictures / f"{name}-{scheme}-{size}.png", full_page=True)
            assert page.locator("html").evaluate("html => html.scrollWidth") <= width, name
    assert [each for each in complaints if "favicon" not in each[1]["url"]] == []
