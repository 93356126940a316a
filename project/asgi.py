"""The ASGI entry point."""

import os

from django.core.asgi import get_asgi_application

from cadence_app import process

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "project.settings")

application = get_asgi_application()
process.start()
