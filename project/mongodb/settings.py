"""What settings need on MongoDB. Unlike `apps`, it can be imported before they are loaded."""

OBJECT_ID = "django_mongodb_backend.fields.ObjectIdAutoField"
_CONFIGS = {
    "django.contrib.admin": "project.mongodb.apps.Admin",
    "django.contrib.auth": "project.mongodb.apps.Auth",
    "django.contrib.contenttypes": "project.mongodb.apps.ContentTypes",
    "django_celery_beat": "project.mongodb.beat.Beat",
}
MIGRATIONS = {
    label: f"project.mongodb.migrations.{label}"
    for label in (app.rpartition(".")[2] for app in _CONFIGS)
}


def with_object_ids(apps: list[str]) -> list[str]:
    return [_CONFIGS.get(app, app) for app in apps]
