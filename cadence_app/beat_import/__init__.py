"""Moves clocked rows of django-celery-beat into Cadence, for `manage.py cadence import-beat`."""
