from importlib import import_module

from django.apps import AppConfig


class SiteConfig(AppConfig):
    name = "tests.system.process_site"

    def ready(self):
        import_module(f"{self.name}.work")
