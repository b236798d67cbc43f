"""Reads a page as a browser would."""

import json
import os
import re
import subprocess
from html import unescape
from html.parser import HTMLParser

from celery_webhook_batch.web.portal.paths import PATHS


def path_of(page, *values):
    return "/webhooks/" + re.sub(r"{\w+}", "{}", PATHS[page]).format(*values)


def text_of(page):
    return " ".join(
        unescape(re.sub(r"<[^>]*>", "", page.partition("<body")[2].partition(">")[2])).split()
    )


def run_first_call(command, **variables):
    """Run the command from the portal's API page in a shell, and return the JSON that it prints."""
    env = {"PATH": os.environ["PATH"], **variables}
    return json.loads(subprocess.check_output(["sh", "-c", command], env=env, timeout=60))


def fields_of(page):
    """Return the values that the page's forms would post if nobody changed them."""
    parser = _Fields()
    parser.feed(page)
    return parser.fields


class _Fields(HTMLParser):
    def __init__(self):
        super().__init__()
        self.fields, self._open = {}, (None, None)

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        if tag in ("textarea", "select"):
            self._open = tag, attributes["name"]
        elif tag == "option" and ("selected" in attributes or self._open[1] not in self.fields):
            self.fields[self._open[1]] = attributes.get("value")
        elif tag == "input" and attributes.get("type") == "checkbox" and "checked" in attributes:
            self.fields.setdefault(attributes["name"], []).append(attributes["value"])
        elif tag == "input" and (
            attributes.get("type") not in ("checkbox", "radio") or "checked" in attributes
        ):
            self.fields[attributes["name"]] = attributes.get("value", "")

    def handle_data(self, data):
        if self._open[0] == "textarea":
            self.fields[self._open[1]] = data.removeprefix("\r\n")

    def handle_endtag(self, tag):
        if tag == self._open[0]:
            self._open = None, None
