from django.core.asgi import get_asgi_application

from cadence_app import process

application = get_asgi_application()
process.start()
process.start()
