"""The example shop's admin in headless Chromium. SCREENSHOTS=folder keeps the pictures."""

import os
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from celery_webhook_batch.testing import Reply
from harness.processes import free_port, is_listening
from harness.shop import PARTNERS, Shop
from harness.system import require

pytestmark = pytest.mark.slow

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
SET_UP = """
import datetime, random
from django.contrib.auth.models import User
from django.utils import timezone
from celery_webhook_batch.contrib.django.models import BatchAttempt, SentBatch
User.objects.create_superuser("operator", password="password")
# A made-up day for the chart.
batch, rng = SentBatch.objects.filter(delivered=True).first(), random.Random(1)
BatchAttempt.objects.bulk_create(
    BatchAttempt(batch=batch, at=timezone.now() - datetime.timedelta(hours=hour), duration=0.1,
                 delivered=(ok := rng.random() > (0.5 if hour < 3 else 0.01)),
                 status=200 if ok else 503)
    for hour in range(24) for _ in range(rng.randrange(10, 40))
)
"""


def test_an_operator_finds_and_mends_a_failing_endpoint(tmp_path, redis, receiver):
    answers = {"/globex": Reply(503, "<b id=injected>down</b>"), "/initech": Reply(410)}
    receiver.respond = lambda one: answers.get(one.path)
    pictures, port = Path(os.environ.get("SCREENSHOTS", tmp_path)), free_port()
    with Shop(tmp_path, redis.url, receiver, "django") as shop, sync_playwright() as playwright:
        shop.start()
        for partner in PARTNERS * 14:
            shop.order(partner)
        receiver.wait_for(14, "/acme")
        shop.run("set-up", [sys.executable, "manage.py", "shell", "-c", SET_UP]).check()
        serve = ["manage.py", "runserver", f"127.0.0.1:{port}", "--insecure", "--noreload"]
        shop.run("admin", [sys.executable, *serve]).wait_until(lambda: is_listening(port))

        browser = playwright.chromium.launch(executable_path=require("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1400, "height": 640})
        page.goto(f"http://127.0.0.1:{port}/admin/webhook_batch/webhookendpoint/")
        page.fill("#id_username", "operator")
        page.fill("#id_password", "password")
        page.click("input[type=submit]")
        expect(page.locator("#result_list")).to_contain_text("paused (gone)")
        expect(page.locator("#webhook-chart svg")).to_be_visible()
        page.screenshot(path=pictures / "admin.png")

        page.locator("#result_list tr", has_text="globex").get_by_role("link").click()
        page.get_by_role("button", name="Ping").click()
        expect(page.locator(".messagelist")).to_contain_text("<b id=injected>down</b>")
        page.screenshot(path=pictures / "endpoint.png", full_page=True)
        assert receiver.secret not in page.content()
        page.get_by_role("button", name="Show the secret").click()
        expect(page.locator("#secret")).to_have_text(receiver.secret)
        page.get_by_role("link", name="Back to the endpoint").click()
        page.fill("#id_url", f"{receiver.url}/mended")
        page.click("input[name=_continue]")
        receiver.wait_for(14, "/mended")

        page.get_by_role("link", name="Sent batches").click()
        page.screenshot(path=pictures / "history.png")
        page.fill("#searchbar", receiver.events("/mended")[0]["id"])
        page.press("#searchbar", "Enter")
        expect(page.locator("#result_list tbody tr")).to_have_count(1)
        page.locator("#result_list tbody").get_by_role("link").click()
        expect(page.locator("#content")).to_contain_text("<b id=injected>down</b>")
        expect(page.locator("#injected")).to_have_count(0)
        page.screenshot(path=pictures / "batch.png", full_page=True)
        browser.close()
