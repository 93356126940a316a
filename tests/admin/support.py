import html
import re

from django.contrib.admin.models import LogEntry

from cadence_app import Delay, delay_many
from tests.sample.tasks import fail, note
from tests.support import HOUR, NOW, arm

LIST = "/admin/cadence_app/delayedcall/"
OVERVIEW = f"{LIST}overview/"
SCHEDULES = "/admin/cadence_app/schedule/"
VERBS = ("cancel", "run", "reschedule", "replay")
SCRIPT = "<script>alert(1)</script>"


def page(row):
    return f"/admin/{row._meta.app_label}/{row._meta.model_name}/{row.pk}/change/"


def doing(row, verb):
    return page(row).replace("change/", f"do/{verb}/")


def words(response):
    """What a reader sees."""
    assert response.status_code == 200
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def listed(client, url=LIST, **query):
    return [row.id for row in client.get(url, query).context["cl"].result_list]


def arm_many(count, task=note, after=HOUR, **options):
    delay_many(Delay(task.s(n), after=after, overdue=None, **options) for n in range(count))


def failed(timeline, label="a", **options):
    call = arm(fail.s(label), NOW, attempts=1, **options)
    timeline.run_due()
    return call


def choose(client, verb, rows, url=LIST, everything=False):
    form = {"action": verb, "index": 0, "select_across": int(everything)}
    return client.post(url, form | {"_selected_action": [row.pk for row in rows]}, follow=True)


def confirm(client, confirmation, **typed):
    """Submit the page's form, as a browser would."""
    form, request = {}, confirmation.wsgi_request
    for name, value in re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', confirmation.text):
        form.setdefault(name, []).append(html.unescape(value))
    return client.post(request.get_full_path(), form | typed, follow=True)


def history():
    return list(LogEntry.objects.order_by("pk").values_list("object_id", "change_message"))
