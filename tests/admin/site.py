"""Two sites of a project's own: one with the calls, and one with only their owner."""

from django.contrib import admin
from django.urls import path

from cadence_app.admin import CallsInline, DelayedCallAdmin
from cadence_app.models import DelayedCall
from tests.sample.models import Document

ops, editors = admin.AdminSite(name="ops"), admin.AdminSite(name="editors")
ops.register(DelayedCall, DelayedCallAdmin)
for site in (ops, editors):
    site.register(Document, inlines=[CallsInline], fields=["text"])

urlpatterns = [
    path("admin/", admin.site.urls),
    path("ops/", ops.urls),
    path("editors/", editors.urls),
]
