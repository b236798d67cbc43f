import ssl

import httpx
import pytest
from celery import _state

from celery_webhook_batch import flush_app
from celery_webhook_batch.hub.tenants.links import Grant
from tests.hub.support import add_endpoint, customer_service, publish, staff_service

from .reading import fields_of, path_of, text_of

SCRIPT = "<script>alert(1)</script>"
_QUICK_TO_MAKE = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class Browser(httpx.Client):
    """An HTTP client that opens the portal's pages by name and submits their forms."""

    def __init__(self, address, **headers):
        options = {"follow_redirects": True, "trust_env": False, "verify": _QUICK_TO_MAKE}
        super().__init__(base_url=address, headers=headers, timeout=60, **options)

    @property
    def token(self):
        """The CSRF token, from a link's Leave button or else from the form for a new endpoint."""
        pages = (self.html(page) for page in ("home", "add"))
        return next(filter(None, (fields_of(html).get("form_token") for html in pages)), "")

    def html(self, page, /, *values, **query):
        return self.get(path_of(page, *values), params=query).text

    def read(self, page, /, *values, **query):
        return text_of(self.html(page, *values, **query))

    def submit(self, page, /, *values, **fields):
        return self.post(path_of(page, *values), data={"form_token": self.token, **fields})

    def press(self, page, /, *values, **fields):
        return text_of(self.submit(page, *values, **fields).text)

    def fill_in(self, page, /, *values, **changes):
        return self.press(page, *values, **fields_of(self.html(page, *values)) | changes)


class Portal:
    """A deployment with the portal mounted. Its methods act for the tenant "t" by default."""

    def __init__(self, site, address):
        self.site, self.address, self.receiver = site, address, site.receiver
        self.configure(secret_key="k" * 16, portal_url=f"{address}/webhooks")

    def configure(self, **settings):
        self.site.configure(**settings).app().set_default()  # For the server's threads.

    @property
    def hub(self):
        return self.site.runtime.hub

    def service(self, tenant="t", staff=False):
        return (staff_service if staff else customer_service)(self.hub, tenant)

    def link(self, tenant="t", expires=60, read_only=False, language=None, **person):
        return self.hub.link(Grant.of(tenant, expires, read_only, language, **person))

    def browser(self, link=None, **headers):
        browser = self.site.enter_context(Browser(self.address, **headers))
        if link:
            browser.get(link)
        return browser

    def customer(self, tenant="t", **options):
        return self.browser(self.link(tenant, **options))

    def add_endpoint(self, path="/", tenant="t", **fields):
        defaults = {"url": self.receiver.url + path, "secret": self.receiver.secret}
        return add_endpoint(self.hub, tenant, **defaults | fields).app_id

    def publish(self, *values, tenant="t"):
        return publish(self.hub, *values, tenant=tenant)

    def deliver(self, rounds=3):
        """Flush the endpoints with waiting events, and return the data of all events received."""
        for _ in range(rounds):
            for app_id in self.hub.store.app_ids("waiting"):
                flush_app(app_id)
        return [event["data"] for event in self.receiver.events()]


@pytest.fixture
def portal(site, server, monkeypatch):
    monkeypatch.setattr(_state, "default_app", _state.default_app)
    return Portal(site, server)


@pytest.fixture
def stuck(portal):
    """The ids of an endpoint with credentials and hostile text, and of an event that it fails."""
    app_id = portal.add_endpoint("/hunter2", headers={"X-Key": "hunter3"}, description=SCRIPT)
    portal.receiver.fail(503, body=SCRIPT)
    [event_id] = portal.publish(SCRIPT)
    portal.deliver(1)
    return app_id, event_id


def tenant_of(request):
    """Return the request's API key, from a header or a cookie. The key is the tenant's name."""
    cookies = getattr(request, "cookies", None) or getattr(request, "COOKIES", {})
    return request.headers.get("x-key") or cookies.get("key")


@pytest.fixture
def api(portal):
    """A client of the API, signed in as the tenant "t"."""
    portal.configure(api_tenant=tenant_of, api_url=f"{portal.address}/api")
    return portal.site.enter_context(Browser(f"{portal.address}/api/", **{"X-Key": "t"}))
