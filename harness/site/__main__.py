"""Serve a `Caller` on the Unix socket given as the argument."""

import sys
from multiprocessing.managers import BaseManager

import django
from django.utils.module_loading import import_string

from harness.site import celery_app

django.setup()
celery_app.loader.import_default_modules()
BaseManager.register("Caller", import_string("harness.site.caller.Caller"))
server = BaseManager(sys.argv[1], authkey=b"site").get_server()
print("caller ready.", flush=True)
server.serve_forever()
