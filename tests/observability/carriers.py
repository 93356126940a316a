from contextlib import contextmanager
from contextvars import ContextVar

from django.utils import translation

tenant = ContextVar("tenant")


@contextmanager
def as_tenant(name):
    with tenant.set(name):
        yield


class Language:
    def capture(self):
        return translation.get_language()

    def restore(self, value):
        return translation.override(value)


class Brittle:
    """It fails where the tenant's name says."""

    def capture(self):
        return tenant.get(None)

    @contextmanager
    def restore(self, value):
        if value == "enter":
            raise LookupError("no such tenant")
        yield
        raise OSError("cannot clear")
