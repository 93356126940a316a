import os
from datetime import timedelta

from celery import Celery

from project.databases import from_url

SECRET_KEY = "only for tests"
ALLOWED_HOSTS = ["127.0.0.1"]
INSTALLED_APPS = ["cadence_app", "tests.system.process_site"]
ROOT_URLCONF = "tests.system.process_site.urls"
WSGI_APPLICATION = "tests.system.process_site.wsgi.application"
TIME_ZONE = "UTC"
# Persistent, so that only closing a connection on purpose closes it.
DATABASES = {"default": from_url(os.environ["DATABASE_URL"]) | {"CONN_MAX_AGE": None}}
CADENCE = {"SHUTDOWN_GRACE": timedelta(seconds=float(os.environ["GRACE"]))}
CELERY_BROKER_URL = os.environ["BROKER_URL"]
CELERY_WORKER_POOL_START_METHOD = os.environ.get("START_METHOD", "fork")

app = Celery("site")
app.config_from_object("django.conf:settings", namespace="CELERY")
