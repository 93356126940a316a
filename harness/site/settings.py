"""Cadence's and Celery's defaults, but for what a deployment puts in the environment."""

import json
import os
import time
from datetime import timedelta
from importlib.util import find_spec

from project.databases import MONGODB, from_url

INSTALLED_APPS = ["cadence_app", "harness.site"]
DATABASES = {"default": from_url(os.environ["DATABASE_URL"])}
if "SITE_CALLS_DATABASE_URL" in os.environ:
    DATABASES["calls"] = from_url(os.environ["SITE_CALLS_DATABASE_URL"])
    DATABASE_ROUTERS = ["harness.site.routers.CallsApart"]
if "SITE_OTHER_DATABASE_URL" in os.environ:
    DATABASES["other"] = from_url(os.environ["SITE_OTHER_DATABASE_URL"])
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
BEAT_APP = "django_celery_beat"
if DATABASES["default"]["ENGINE"] == MONGODB:
    DEFAULT_AUTO_FIELD = "django_mongodb_backend.fields.ObjectIdAutoField"
    BEAT_APP = "harness.site.mongodb.Beat"
    MIGRATION_MODULES = {"django_celery_beat": "project.mongodb.migrations.django_celery_beat"}
if find_spec("django_celery_beat"):
    INSTALLED_APPS.insert(0, BEAT_APP)
TIME_ZONE = "UTC"

CELERY_BROKER_URL = os.environ["BROKER_URL"]

CADENCE = {
    name: timedelta(seconds=value) if name in {"DISCRETENESS", "LEASE"} else value
    for name, value in json.loads(os.environ["SITE_CADENCE"]).items()
}

if "SITE_CLOCK_AHEAD" in os.environ:
    import time_machine

    time_machine.travel(timedelta(seconds=float(os.environ["SITE_CLOCK_AHEAD"]))).start()
    time.time()  # The moved clock stands still until it is first read.

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"timed": {"format": "[{asctime}: {levelname}/{name}] {message}", "style": "{"}},
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "timed"}},
    "root": {"handlers": ["console"], "level": "INFO"},
}
