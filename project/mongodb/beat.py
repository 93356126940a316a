"""django-celery-beat with ObjectIds. It has its own module because it may not be installed."""

from django_celery_beat.apps import BeatConfig

from project.mongodb.settings import OBJECT_ID


class Beat(BeatConfig):
    default_auto_field = OBJECT_ID

    def ready(self) -> None:
        super().ready()
        import project.mongodb.admin  # noqa: F401
