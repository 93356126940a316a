"""Settings of the example shop. With nothing in the environment it needs no server.

DATABASE_URL            default: SQLite, in VAR_DIR
CALLS_DATABASE_URL      default: Cadence's calls are in DATABASE_URL too
BROKER_URL              default: the embedded broker, in VAR_DIR
VAR_DIR                 default: var/
SECRET_KEY              default: generated, in VAR_DIR
ORDER_DEADLINE_SECONDS  default: 60
DEBUG                   1 turns it on
"""

import os
from datetime import timedelta
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote

import django

# The Celery app is loaded here, not in `__init__`, so that importing `project.databases` does not.
import project.celery  # noqa: F401
from project.databases import MONGODB, from_url
from project.mongodb import settings as mongodb
from project.secret import stored_secret

BASE_DIR = Path(__file__).resolve().parent.parent
VAR_DIR = Path(os.environ.get("VAR_DIR") or BASE_DIR / "var").resolve()
VAR_DIR.mkdir(mode=0o700, parents=True, exist_ok=True)

SECRET_KEY = os.environ.get("SECRET_KEY") or stored_secret(VAR_DIR / "secret_key")
DEBUG = os.environ.get("DEBUG") == "1"
ALLOWED_HOSTS = ["127.0.0.1", "localhost", "[::1]"]

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "cadence_app",
    "orders",
]
if find_spec("django_celery_beat"):  # The extra `beat` installs it.
    INSTALLED_APPS.append("django_celery_beat")

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "cadence_app.middleware.ReadOnlyMiddleware",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
        },
    },
]

ROOT_URLCONF = "project.urls"
WSGI_APPLICATION = "project.wsgi.application"
STATIC_URL = "static/"
WHITENOISE_USE_FINDERS = True  # The admin's few files need no `collectstatic`.
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
if django.VERSION >= (6, 1):
    MAILERS = {"default": {"BACKEND": "django.core.mail.backends.console.EmailBackend"}}
else:
    EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"

DATABASES = {
    "default": from_url(
        os.environ.get("DATABASE_URL") or f"sqlite:///{quote(str(VAR_DIR / 'shop.sqlite3'))}"
    )
}
if DATABASES["default"]["ENGINE"] == MONGODB:
    DEFAULT_AUTO_FIELD = mongodb.OBJECT_ID
    INSTALLED_APPS = mongodb.with_object_ids(INSTALLED_APPS)
    MIGRATION_MODULES = mongodb.MIGRATIONS
if os.environ.get("CALLS_DATABASE_URL"):
    DATABASES["calls"] = from_url(os.environ["CALLS_DATABASE_URL"])
    DATABASE_ROUTERS = ["project.routers.CallsRouter"]

CELERY_BROKER_URL = os.environ.get("BROKER_URL") or f"sqlite:///{VAR_DIR / 'broker.sqlite3'}"
if CELERY_BROKER_URL.startswith("sqlite:"):
    CELERY_BROKER_TRANSPORT = "cadence_app.embedded:Transport"
    # On a polled broker the worker's timer sleeps this long (default 1 s) through new messages.
    CELERY_WORKER_TIMER_PRECISION = 0.05

ORDER_LIMIT = Decimal("1000.00")
ORDER_DEADLINE = timedelta(seconds=float(os.environ.get("ORDER_DEADLINE_SECONDS") or 60))
