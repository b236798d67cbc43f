"""The tutorial, followed from top to bottom with its own commands and the buttons that it names."""

import json
import re
import shlex
import sys
from html import unescape

import pytest

from harness.processes import QUICK_WORKER, ROOT, free_port, is_listening, wait_until
from tests.support.docs import blocks, example, note_as_run
from tests.web.reading import fields_of, text_of
from tests.web.support import Browser

PAGE = ROOT / "docs/tutorial.md"


class Reader:
    """Runs the page's commands in their order, on free ports, and clicks in the portal."""

    def __init__(self, site):
        self.site, self.ports = site, {"8000": free_port(), "9000": free_port()}
        self.commands = "".join(blocks(PAGE, "sh")).splitlines()
        self.browser = site.enter_context(Browser(self.localised("http://127.0.0.1:8000")))

    def localised(self, text):
        return re.sub(r"\b[89]000\b", lambda port: str(self.ports[port[0]]), text)

    def start_next_command(self, *options):
        words = shlex.split(self.localised(self.commands.pop(0)))
        command = words if words[0] == "curl" else [sys.executable, "-m", *words]
        env = {"REDIS_URL": self.site.redis.url, "PYTHONPATH": "", "no_proxy": "*"}
        return self.site.process([*command, *options], env=env)

    def click(self, page, label, **typed):
        """Follow the link or submit the form that has this label, which the tutorial must name."""
        assert f"**{label}**" in " ".join(PAGE.read_text().split())
        if link := re.search(rf'<a [^>]*href="([^"]*)"[^>]*>{label}</a>', page.text):
            return self.browser.get(unescape(link[1]))
        forms = re.findall(r"<form .*?</form>", page.text, re.DOTALL)
        [form] = [form for form in forms if f">{label}</button>" in form]
        action = re.match(r'<form [^>]*action="([^"]*)"', form)
        url = unescape(action[1]) if action else page.url
        return self.browser.post(url, data=fields_of(form) | typed)

    def wait_for(self, url, text):
        wait_until(lambda: text in text_of(self.browser.get(url).text))
        return self.browser.get(url)


def orders_printed_by(receiver):
    events = re.findall(r"^  ({.*})$", receiver.output(), re.MULTILINE)
    return [json.loads(event)["data"]["order"] for event in events]


@pytest.mark.timeout(300)
def test_a_customer_adds_an_endpoint_gets_an_event_and_recovers_from_an_outage(site):
    reader = Reader(site)
    (site.folder / "shop.py").write_text(reader.localised(example("shop.py")))
    reader.start_next_command().check()
    reader.start_next_command("-c", 1, *QUICK_WORKER)
    reader.start_next_command().wait_until(lambda: is_listening(reader.ports["8000"]))

    form = reader.click(reader.browser.get("/account/webhooks"), "Add an endpoint")
    endpoint_url = reader.click(form, "Save", url=reader.localised("http://127.0.0.1:9000/")).url
    receiver = reader.start_next_command()
    receiver.wait_for_output("Listening")

    reader.start_next_command().check()
    receiver.wait_until(lambda: orders_printed_by(receiver) == [1])
    assert "1 event, verified" in receiver.output()
    reader.wait_for(endpoint_url, "Delivered")

    receiver.stop()
    reader.start_next_command().check()
    reader.start_next_command().check()
    failing = reader.wait_for(endpoint_url, "Retry now")
    status = reader.start_next_command()
    status.check()
    assert "refused" in status.output()
    receiver = reader.start_next_command()
    receiver.wait_for_output("Listening")
    reader.click(failing, "Retry now")
    receiver.wait_until(lambda: orders_printed_by(receiver) == [2, 3])

    reader.click(reader.click(reader.browser.get(endpoint_url), "Disable"), "Disable")
    reader.start_next_command().check()
    disabled = reader.wait_for(endpoint_url, "Not sent")
    assert orders_printed_by(receiver) == [2, 3]
    reader.click(disabled, "Enable, and send the 1 missed event first")
    receiver.wait_until(lambda: orders_printed_by(receiver) == [2, 3, 4])

    assert reader.commands == []
    note_as_run("shop.py")
