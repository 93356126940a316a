"""Starts calls in a Celery worker, keeps their leases, and records how they end."""
