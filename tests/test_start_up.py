"""What a new process does with a project's modules, as it starts."""

import os
import subprocess
import sys
from textwrap import dedent

import pytest

SETTINGS = """
    from celery import Celery

    INSTALLED_APPS = ["cadence_app", "shop"]
    DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
    SECRET_KEY, CELERY_BROKER_URL = "test", "memory://"
    app = Celery("shop")
    app.config_from_object("django.conf:settings", namespace="CELERY")
    app.autodiscover_tasks()
"""
WSGI = """
    from django.core.wsgi import get_wsgi_application
    from cadence_app import process

    application = get_wsgi_application()
    process.before(lambda: print("SERVING"))
    process.start()
"""


@pytest.fixture
def python(tmp_path):
    """Runs Python in a project that has these modules, and returns its status and output."""

    def run(*arguments, **modules):
        (tmp_path / "shop").mkdir(exist_ok=True)
        for name, text in {"__init__": "", "settings": SETTINGS, **modules}.items():
            (tmp_path / "shop" / f"{name}.py").write_text(dedent(text))
        env = os.environ | {"DJANGO_SETTINGS_MODULE": "shop.settings"}
        done = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        return done.returncode, done.stdout + done.stderr

    return run


def test_celery_calls_a_receiver_of_on_after_finalize_in_tasks(python):
    tasks = """
        from shop.settings import app

        @app.on_after_finalize.connect
        def add_periodic_tasks(**_):
            print("CALLED")
    """
    as_a_worker = "from shop.settings import app; app.loader.init_worker(); app.finalize()"
    assert python("-c", as_a_worker, tasks=tasks) == (0, "CALLED\n")


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ('periodic(cron="61 * * * *", missed="drop", overlap="skip")', "tasks.py, line 6: cron is"),
        ("pulse(cycle=timedelta(days=1), intervals=24)", "do not fit shop.tasks.report"),
    ],
)
def test_check_finds_a_bad_declaration_in_tasks(python, declaration, message):
    tasks = f"""
        from datetime import timedelta
        from celery import shared_task
        from cadence_app import periodic, pulse

        @{declaration}
        @shared_task
        def report(): ...
    """
    status, output = python("-m", "django", "check", tasks=tasks)
    assert (status, "cadence.E009" in output, message in output) == (1, True, True), output


def test_check_passes_where_only_workers_can_import_the_tasks(python):
    assert python("-m", "django", "check", tasks="import only_on_workers")[0] == 0


@pytest.mark.parametrize(
    ("command", "serves"),
    [
        (["-c", "import shop.wsgi"], True),
        (["-m", "django", "shell", "-c", "import shop.wsgi"], False),
        (["-m", "django", "test"], False),
        (["-m", "pytest", "shop/tests.py"], False),
    ],
    ids=["server", "shell", "test", "pytest"],
)
def test_importing_the_application_serves_only_in_a_server(python, command, serves):
    tests = "import shop.wsgi\ndef test_imported(): assert shop.wsgi.application"
    status, output = python(*command, *["-s"] * ("pytest" in command), wsgi=WSGI, tests=tests)
    assert (status, "SERVING" in output) == (0, serves), output
