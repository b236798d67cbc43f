import re
from html import unescape

import pytest

from celery_webhook_batch import Staff
from celery_webhook_batch.web.console.paths import PATHS

from .reading import fields_of, text_of
from .support import Browser

ROLES = {
    "viewer": {},
    "changer": {"can_change": True},
    "eraser": {"can_erase": True},
    "operator": {"can_change": True, "can_erase": True},
}


def console_path(page, *values):
    return "/ops/webhooks/" + re.sub(r"{\w+}", "{}", PATHS[page]).format(*values)


def staff_of(request):
    role = request.headers.get("x-staff")
    return Staff(f"{role}@shop.example", **ROLES[role]) if role else None


def part_of(html, element_id):
    """Return the text of the section, list or paragraph with this id."""
    found = re.search(rf'<(\w+)[^>]* id="{element_id}".*?</\1>', html, re.S)
    return text_of(f"<body>{found[0]}") if found else ""


def link_to(html, label):
    return unescape(re.search(rf'href="([^"]*)"[^>]*>(?:<bdi>)?{re.escape(label)}<', html)[1])


class StaffBrowser(Browser):
    """An HTTP client that opens the console's pages by name and submits their forms."""

    def open(self, page, /, *values, **query):
        return self.get(console_path(page, *values), params=query)

    def html(self, page, /, *values, **query):
        return self.open(page, *values, **query).text

    def press_button(self, response, label, **changes):
        """Submit the form of the page's button with this label."""
        for form in re.findall(r"<form method=\"post\".*?</form>", response.text, re.S):
            if button := re.search(rf"<button([^>]*)>{re.escape(label)}<", form):
                named = re.findall(r'name="(\w+)" value="([^"]*)"', button[1])
                action = re.match(r'<form[^>]* action="([^"#]*)', form)
                fields = fields_of(form) | dict(named) | changes
                return self.post(
                    unescape(action[1]) if action and action[1] else response.url, data=fields
                )
        raise AssertionError(f"No button {label!r} in: {text_of(response.text)}")

    def rows(self, **query):
        """Return the text of each row in the first page's list of endpoints."""
        table = self.html("overview", **query).partition("<tbody>")[2]
        return [text_of(f"<body>{row}") for row in re.findall(r"<tr>.*?</tr>", table, re.S)]


@pytest.fixture
def sign_in(portal):
    """A function that returns a browser of staff with one of the `ROLES`. A worker seems alive."""
    portal.configure(console_staff=staff_of)
    portal.site.runtime.schedule.heartbeat(ran_for="beat")
    return lambda role="operator": portal.site.enter_context(
        StaffBrowser(portal.address, **{"X-Staff": role})
    )
