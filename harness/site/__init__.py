"""A small Django project that `harness.deployment` runs as real processes."""

from harness.site.celery import app as celery_app

__all__ = ["celery_app"]
