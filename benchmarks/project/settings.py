"""One project for every side. A side adds the apps its library needs, and nothing else."""

import secrets

from benchmarks.environment import DATABASE_URL, SIDE
from project.databases import MONGODB, from_url
from project.mongodb import settings as mongodb

SECRET_KEY = secrets.token_urlsafe()
ALLOWED_HOSTS = ["testserver"]
ROOT_URLCONF = "benchmarks.project.urls"
STATIC_URL = "static/"
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

# Without a persistent connection, django-celery-beat's scheduler reconnects for every call.
DATABASES = {"default": from_url(DATABASE_URL) | {"CONN_MAX_AGE": None}}

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    *{
        "cadence": ["cadence_app", "benchmarks.project"],
        "clocked": ["django_celery_beat"],
    }.get(SIDE, []),
]
# Cadence is migrated. Django's apps and beat are not what is measured, and their tables are made
# straight from the models, which takes MySQL seconds less in every trial.
MIGRATION_MODULES = dict.fromkeys(
    ["admin", "auth", "contenttypes", "sessions", "django_celery_beat"]
)
if DATABASES["default"]["ENGINE"] == MONGODB:
    DEFAULT_AUTO_FIELD = mongodb.OBJECT_ID
    INSTALLED_APPS = mongodb.with_object_ids(INSTALLED_APPS)

MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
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
            ]
        },
    }
]
