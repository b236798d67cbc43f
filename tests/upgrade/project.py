"""A project's own code, written once for both frameworks and for every version since 0.2.0."""

import json
from functools import cached_property
from importlib import import_module
from urllib.parse import urlsplit

urlpatterns = []


class Project:
    """Pass `database_url` for a project with SQLAlchemy and Flask, and nothing for Django."""

    def __init__(self, database_url=None):
        self._url = database_url
        name = f"celery_webhook_batch.contrib.{'sqlalchemy' if database_url else 'django'}"
        self.contrib, self.history = import_module(name), import_module(f"{name}.history")

    def staff(self, tenant):
        return self.contrib.TenantWebhooks(tenant, staff=True)

    def publish_each(self, pairs, **options):
        """Publish an event for each tenant and data in one transaction, and return the ids."""
        if not self._url:
            from django.db import transaction

            with transaction.atomic():
                return [self.contrib.publish("a", data, tenant=t, **options) for t, data in pairs]
        from sqlalchemy import create_engine
        from sqlalchemy.orm import Session

        with Session(create_engine(self._url)) as session, session.begin():
            return [
                self.contrib.publish(session, "a", data, tenant=t, **options) for t, data in pairs
            ]

    def resend(self, batch):
        return self.history.resend(batch) if self._url else batch.resend()

    def portal_link(self, tenant, **options):
        self._new_client()  # Django's link needs the portal to be mounted.
        return self.contrib.portal_link(tenant, **options)

    def open_link(self, link):
        """Return the status and the text of the page that a new visitor gets for a portal link."""
        follow = {"follow_redirects" if self._url else "follow": True}
        page = self._new_client().get("{0.path}?{0.query}".format(urlsplit(link)), **follow)
        return page.status_code, self._text_of(page)

    def poll(self, token, **values):
        answer = self._new_client().post(
            "/api/poll",
            data=json.dumps(values),
            content_type="application/json",
            headers={"Authorization": f"Bearer {token}"},
        )
        return json.loads(self._text_of(answer))

    def _text_of(self, response):
        # Django's responses have had `text` only since 5.2.
        return response.text if self._url else response.content.decode()

    @cached_property
    def _new_client(self):
        """The function that makes a test client, for a site with the portal and the API."""
        if self._url:
            from flask import Flask

            from celery_webhook_batch.contrib.flask import api, portal

            site = Flask(__name__)
            site.register_blueprint(portal, url_prefix="/webhooks")
            site.register_blueprint(api, url_prefix="/api")
            return site.test_client
        from django.conf import settings
        from django.test import Client
        from django.urls import include, path

        for prefix, name in (("webhooks/", "portal"), ("api/", "api")):
            urlpatterns.append(path(prefix, include(f"{self.contrib.__name__}.{name}.urls")))
        settings.ROOT_URLCONF = __name__
        return Client
