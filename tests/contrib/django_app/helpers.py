import re
from html import unescape

from django.contrib.auth.models import Permission, User
from django.test import Client
from django.urls import reverse

from celery_webhook_batch import flush_app, operations
from celery_webhook_batch.contrib.django import portal_link
from tests.web.reading import fields_of


def deliver(rounds=1):
    """Flush every endpoint that has a status, `rounds` times."""
    for _ in range(rounds):
        for status in operations.statuses():
            flush_app(status.app_id)


def data(site, path=None):
    """Return the `data` of each published event that the receiver has accepted."""
    return [event["data"] for event in site.receiver.events(path)]


def filled_in(form, **changes):
    """Return what a browser would post for the form, with `changes` applied."""
    values = {field.name: field.value() for field in form}
    return {**{name: value for name, value in values.items() if value is not None}, **changes}


def hidden_fields(page):
    """Return the hidden fields of the last form on the page, as lists of values by name."""
    fields = {}
    for name, value in re.findall(
        r'type="hidden" name="(\w+)" value="(.*?)"', page.split("<form")[-1]
    ):
        fields.setdefault(name, []).append(unescape(value))
    return fields


class Customer(Client):
    """A test client that has entered a tenant's portal through a link."""

    def __init__(self, tenant="t", link=None, **options):
        super().__init__()
        self.get(link or portal_link(tenant, **options))

    def read(self, name, *arguments, **query):
        return self.get(url(name, *arguments), query).content.decode()

    def form(self, name, *arguments, **changes):
        return fields_of(self.read(name, *arguments)) | changes

    def press(self, name, *arguments, **fields):
        page = self.post(url(name, *arguments), self.form("catalogue") | fields, follow=True)
        return page.content.decode()


def url(name, *arguments):
    return reverse(f"webhook_portal:{name}", args=arguments)


def client_with(*codenames):
    """Return a client signed in as staff with these webhook permissions, or by default with all."""
    user = User.objects.create(username=f"user{User.objects.count()}", is_staff=True)
    permissions = Permission.objects.filter(content_type__app_label="webhook_batch")
    user.user_permissions.set(
        permissions.filter(codename__in=codenames) if codenames else permissions
    )
    client = Client()
    client.force_login(user)
    return client
