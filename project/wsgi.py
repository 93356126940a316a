"""The WSGI entry point."""

import os

from django.core.wsgi import get_wsgi_application

from cadence_app import process

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "project.settings")

application = get_wsgi_application()
process.start()
