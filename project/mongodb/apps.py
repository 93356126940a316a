"""Django's apps that insist on `AutoField`, with ObjectIds in its place."""

from django.contrib.admin.apps import AdminConfig
from django.contrib.auth.apps import AuthConfig
from django.contrib.contenttypes.apps import ContentTypesConfig

from project.mongodb.settings import OBJECT_ID


class Admin(AdminConfig):
    default_auto_field = OBJECT_ID


class Auth(AuthConfig):
    default_auto_field = OBJECT_ID


class ContentTypes(ContentTypesConfig):
    default_auto_field = OBJECT_ID
