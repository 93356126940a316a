"""The Django project and Celery app that every side shares."""
