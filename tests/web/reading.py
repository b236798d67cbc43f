"""Reads a page as a browser would."""

import re
from html import unescape
from html.parser import HTMLParser

from celery_webhook_batch.web.portal.paths import PATHS


def path_of(page, *values):
    return "/webhooks/" + re.sub(r"{\w+}", "{}", PATHS[page]).format(*values)


def text_of(page):
    return " ".join(unescape(re.sub(r"<[^>]*>", "", page.partition("<body>")[2])).split())


def fields_of(page):
    """What the page's forms would post, if nobody touched them."""
    parser = _Fields()
    parser.feed(page)
    return parser.fields


class _Fields(HTMLParser):
    def __init__(self):
        super().__init__()
        self.fields, self._open = {}, (None, None)

    def handle_starttag(self, tag, attrs):
        given = dict(attrs)
        if tag in ("textarea", "select"):
            self._open = tag, given["name"]
        elif tag == "option" and ("selected" in given or self._open[1] not in self.fields):
            self.fields[self._open[1]] = given.get("value")
        elif tag == "input" and given["type"] == "checkbox" and "checked" in given:
            self.fields.setdefault(given["name"], []).append(given["value"])
        elif tag == "input" and (given["type"] not in ("checkbox", "radio") or "checked" in given):
            self.fields[given["name"]] = given.get("value", "")

    def handle_data(self, data):
        if self._open[0] == "textarea":
            self.fields[self._open[1]] = data.removeprefix("\r\n")

    def handle_endtag(self, tag):
        if tag == self._open[0]:
            self._open = None, None
