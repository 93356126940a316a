from django.http import HttpResponse
from django.urls import path

from tests.system.process_site.work import act


def view(request, action):
    act(action)
    return HttpResponse()


urlpatterns = [path("<action>", view)]
