"""Just enough of a browser to use the shop's forms over HTTP."""

from http.cookiejar import CookieJar
from typing import NamedTuple
from urllib.parse import urlencode, urljoin
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener


class Page(NamedTuple):
    url: str
    text: str


class Browser:
    """Keeps cookies and follows redirects. An error status raises `HTTPError`."""

    def __init__(self, site: str) -> None:
        self._site = site
        self._cookies = CookieJar()
        # The site is on loopback, so a proxy named in the environment could not reach it.
        self._opener = build_opener(ProxyHandler({}), HTTPCookieProcessor(self._cookies))

    def get(self, url: str) -> Page:
        return self._open(url, None)

    def post(self, url: str, **fields: str) -> Page:
        """Submit a form. A page with a form must have been fetched first, for the CSRF token."""
        token = next(cookie.value for cookie in self._cookies if cookie.name == "csrftoken")
        return self._open(url, urlencode({"csrfmiddlewaretoken": token, **fields}).encode())

    def _open(self, url: str, body: bytes | None) -> Page:
        with self._opener.open(urljoin(self._site, url), body, timeout=30) as response:
            return Page(response.url, response.read().decode())
