from django.core.wsgi import get_wsgi_application

from cadence_app import process

application = get_wsgi_application()
process.start()
process.start()
