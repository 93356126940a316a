"""The apps that insist on `AutoField`, with ObjectIds in its place."""

from django.contrib.admin.apps import AdminConfig
from django.contrib.auth.apps import AuthConfig
from django.contrib.contenttypes.apps import ContentTypesConfig
from django_celery_beat.apps import BeatConfig

from project.mongodb.settings import OBJECT_ID


class Admin(AdminConfig):
    default_auto_field = OBJECT_ID

    def ready(self) -> None:
        super().ready()
        import project.mongodb.admin  # noqa: F401


class Auth(AuthConfig):
    default_auto_field = OBJECT_ID


class ContentTypes(ContentTypesConfig):
    default_auto_field = OBJECT_ID


class Beat(BeatConfig):
    default_auto_field = OBJECT_ID
