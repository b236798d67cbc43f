"""The example shop's portal and admin in headless Chromium. SCREENSHOTS=folder keeps pictures."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from celery_webhook_batch.testing import Receiver
from harness.databases import postgres
from harness.made_up import ANSWERS
from harness.processes import wait_until
from harness.shop import Shop
from harness.system import require

pytestmark = pytest.mark.slow

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
DESKTOP, PHONE = {"width": 1280, "height": 720}, {"width": 375, "height": 700}
FITS = "document.documentElement.scrollWidth <= innerWidth"


@pytest.fixture
def shop(tmp_path, redis, authority):
    with (
        postgres() as database,
        Receiver(tls=authority.context(), respond=lambda one: ANSWERS.get(one.path)) as receiver,
        Shop(
            *(tmp_path, redis.url, receiver, "django"),
            DATABASE_JSON=json.dumps(database),
            WEBHOOK_CA_BUNDLE=authority.path,
        ) as shop,
        sync_playwright() as playwright,
    ):
        shop.start()
        link, address = shop.fill(), shop.serve_pages()
        receiver.wait_for(14, "/acme")
        wait_until(lambda: sum(one.path == "/erp" for one in receiver.requests) > 1)
        browser = playwright.chromium.launch(executable_path=require("chromium"), args=QUIET)
        page = browser.new_page(viewport=DESKTOP, base_url=address)
        pictures = Path(os.environ.get("SCREENSHOTS", tmp_path))
        yield SimpleNamespace(page=page, link=link, receiver=receiver, pictures=pictures)
        browser.close()


def test_a_customer_finds_and_mends_a_failing_endpoint(shop):
    def look(name):
        for suffix, size, scheme in [("-phone", PHONE, "dark"), ("", DESKTOP, "light")]:
            page.set_viewport_size(size)
            page.emulate_media(color_scheme=scheme)
            assert page.evaluate(FITS), name
            page.screenshot(
                path=shop.pictures / f"portal-{name}{suffix}.png", full_page=True, caret="initial"
            )

    def press(name, role="button"):
        page.get_by_role(role, name=name).first.click()

    page, receiver, complaints = shop.page, shop.receiver, []
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(shop.link)
    expect(page.locator("li", has_text="Accounting")).to_contain_text("failed: HTTP 503")
    look("home")
    press("Accounting", "link")
    look("endpoint")
    press("Send a test event")
    expect(page.locator("#test")).to_contain_text("<b id=injected>Down</b>")
    look("test")
    press("Show the secret")
    expect(page.locator(".secret")).to_have_text(receiver.secret)

    press("Edit", "link")
    look("edit")
    page.get_by_label("URL", exact=True).fill(f"{receiver.url}/mended")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Saved.")
    [first, *_] = receiver.wait_for(14, "/mended")
    wait_until(lambda: page.reload() and "Waiting\n0" in page.inner_text("#health"))
    page.get_by_label("Also those that were delivered").check()
    press("Recover")
    receiver.wait_for(28, "/mended")
    press("Replace a leaked secret", "link")
    look("confirm")

    press("Events", "link")
    look("events")
    page.get_by_label("Search").fill(first["id"])
    page.keyboard.press("Enter")
    expect(page.locator(".rows li")).to_have_count(1)
    press("order.placed", "link")
    expect(page.locator("#attempts")).to_contain_text("HTTP 503")
    look("event")
    press("Send again")
    receiver.wait_for(15, "/acme")
    for name in ("Event types", "Verifying"):
        press(name, "link")
        look(name.lower().replace(" ", "-"))
    assert complaints == []
    page.reload()
    page.keyboard.press("Tab")
    expect(page.locator(".skip")).to_be_in_viewport()
    press("Leave")
    expect(page.locator("h1")).to_have_text("No access")
    look("refusal")


def test_staff_find_and_mend_a_failing_endpoint(shop):
    def look(name):
        assert page.evaluate(
            f"{FITS} && [...document.querySelectorAll('.results')]"
            ".every(one => one.scrollWidth <= one.clientWidth)"
        ), name
        page.screenshot(path=shop.pictures / f"admin-{name}.png", full_page=True)

    page, receiver = shop.page, shop.receiver
    page.goto("/admin/webhook_batch/webhookendpoint/")
    page.fill("#id_username", "staff")
    page.fill("#id_password", "staff")
    page.click("input[type=submit]")
    expect(page.locator("#result_list")).to_contain_text("410 Gone")
    expect(page.locator("#webhook-chart svg")).to_be_visible()
    look("list")
    page.get_by_role("link", name="Failing").click()
    page.locator("#result_list tbody").get_by_role("link").click()
    page.get_by_role("button", name="Send a test event").click()
    expect(page.locator(".messagelist")).to_contain_text("<b id=injected>Down</b>")
    expect(page.locator(".messagelist")).not_to_contain_text("saved")
    look("endpoint")
    assert receiver.secret not in page.content()

    page.fill("#id_url", f"{receiver.url}/mended")
    page.get_by_role("button", name="Show the secret").click()
    expect(page.locator("#secret")).to_have_text(receiver.secret)
    [first, *_] = receiver.wait_for(14, "/mended")
    page.get_by_role("link", name="Back to the endpoint").click()
    page.get_by_role("button", name="Rotate the secret").click()
    look("confirm")
    page.get_by_role("button", name="Rotate the secret").click()
    expect(page.locator(".messagelist")).to_contain_text("new secret")

    page.locator(".object-tools").get_by_role("link", name="Events").click()
    look("events")
    page.fill("#searchbar", first["id"])
    page.press("#searchbar", "Enter")
    expect(page.locator("#result_list tbody tr")).to_have_count(1)
    page.locator("#result_list tbody").get_by_role("link").click()
    expect(page.locator("#attempts")).to_contain_text("<b id=injected>Down</b>")
    look("event")
    page.get_by_role("button", name="Send again").first.click()
    receiver.wait_for(15, "/acme")
    page.goto("/admin/webhook_batch/sentbatch/")
    look("history")

    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(f"/admin/webhook_batch/webhookevent/?q={first['id']}")
    page.locator("#result_list tbody").get_by_role("link").click()
    look("event-on-a-phone")
    page.set_viewport_size({"width": 1280, "height": 900})
    page.goto("/admin/webhook_batch/webhookevent/?q=total")
    look("matches")
    page.locator(".action-select").first.check()
    page.select_option("select[name=action]", "delete_selected")
    page.locator(".actions button").click()
    expect(page.locator(".webhook-line")).to_have_count(1)
    look("erase")
    page.get_by_role("button", name="Erase", exact=True).click()
    expect(page.locator(".messagelist")).to_contain_text("Erased 1 event.")
    page.get_by_role("link", name="Erase by text").click()
    page.fill("#id_text", "total")
    page.get_by_role("button", name="Show what would be erased").click()
    expect(page.locator("mark").first).to_be_visible()
    look("erase-by-text")
