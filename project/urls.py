from django.contrib import admin
from django.contrib.staticfiles.views import serve
from django.urls import include, path

urlpatterns = [
    path("", include("orders.urls")),
    path("admin/", admin.site.urls),
    # The example has no web server in front of it to serve these.
    path("static/<path:path>", serve, {"insecure": True}),
]
