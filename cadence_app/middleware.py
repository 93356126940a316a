"""Optional middleware."""

from collections.abc import Callable
from inspect import iscoroutinefunction, markcoroutinefunction
from typing import Any

from django.http import HttpRequest

from cadence_app.core.readonly import read_only


class ReadOnlyMiddleware:
    """Serves GET and HEAD inside `read_only()`, so a crawler or a prefetch cannot arm a call."""

    sync_capable = async_capable = True

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        self.writing = get_response
        self.reading = read_only()(get_response)
        if iscoroutinefunction(get_response):
            markcoroutinefunction(self)

    def __call__(self, request: HttpRequest) -> Any:
        return (self.reading if request.method in ("GET", "HEAD") else self.writing)(request)
