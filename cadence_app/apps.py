from django.apps import AppConfig


class CadenceConfig(AppConfig):
    name = "cadence_app"
    verbose_name = "Cadence"

    def ready(self) -> None:
        from cadence_app import startup  # It imports the models, which cannot be loaded sooner.

        startup.connect(self)
