"""What Cadence knows about the project's Celery application: its tasks, routes and messages."""
