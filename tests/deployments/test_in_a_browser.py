"""The example shops' portals, consoles and admin in Chromium. SCREENSHOTS=folder keeps pictures."""

import json
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from celery_webhook_batch.testing import Receiver
from harness.databases import as_url, postgres
from harness.made_up import ANSWERS
from harness.processes import wait_until
from harness.shop import Shop
from harness.system import require
from tests.support.fake_aws import HOST_KEY, HOST_SECRET, QUEUE, ROLE, FakeAws
from tests.web import serving
from tests.web.reading import run_first_call

pytestmark = pytest.mark.slow

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
DESKTOP, PHONE = {"width": 1280, "height": 720}, {"width": 375, "height": 700}
FITS = "document.documentElement.scrollWidth <= innerWidth"
ON_ONE_LINE = """[...document.querySelectorAll("nav a")].every(link => {
    const range = document.createRange();
    range.selectNodeContents(link);
    return range.getClientRects().length == 1;
})"""
#: Lists the names, ids and words that are split over two lines. JSON and answers may be.
BROKEN_WORDS = r"""() => {
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), broken = [];
    for (let text; (text = texts.nextNode()); ) {
        if (text.parentElement.closest("pre, .line, .unseen, .skip")) continue;
        for (const word of text.data.matchAll(/[\w.]+/g)) {
            const range = document.createRange();
            range.setStart(text, word.index);
            range.setEnd(text, word.index + word[0].length);
            const lines = new Set([...range.getClientRects()].map(box => Math.round(box.top)));
            if (lines.size > 1) broken.push(word[0]);
        }
    }
    return broken;
}"""
#: Chromium's setting "Block third-party cookies".
PREFERENCES = {"profile": {"cookie_controls_mode": 1, "block_third_party_cookies": True}}
every_mount = pytest.mark.parametrize("shop", ["django", "flask", "fastapi"], indirect=True)


def product(environ, start_response):
    """Somebody's product, which frames the address in its query."""
    start_response("200 OK", [("Content-Type", "text/html")])
    return [f'<iframe src="{environ["QUERY_STRING"]}" width=1200 height=680></iframe>'.encode()]


@pytest.fixture
def shop(request, tmp_path, redis, authority):
    framework = getattr(request, "param", "django")
    with ExitStack() as stack:
        enter = stack.enter_context
        # To a browser, localhost is another site than 127.0.0.1.
        framing, stranger = (enter(serving.wsgi(product, "localhost")) for _ in range(2))
        env = {"WEBHOOK_CA_BUNDLE": authority.path, "FRAME_ANCESTORS": framing}
        database = enter(postgres())
        env |= {"DATABASE_JSON": json.dumps(database), "DATABASE_URL": as_url(database)}
        receiver = enter(
            Receiver(tls=authority.context(), respond=lambda one: ANSWERS.get(one.path))
        )
        shop = enter(Shop(tmp_path, redis.url, receiver, framework, **env))
        shop.start(*["--threads", 4] * (framework != "fastapi"))
        shop.fill()
        receiver.wait_for(14, "/acme")
        wait_until(lambda: sum(one.path == "/erp" for one in receiver.requests) > 1)
        (tmp_path / "profile/Default").mkdir(parents=True)
        (tmp_path / "profile/Default/Preferences").write_text(json.dumps(PREFERENCES))
        browser = enter(sync_playwright()).chromium.launch_persistent_context(
            tmp_path / "profile", executable_path=require("chromium"), args=QUIET, viewport=DESKTOP
        )
        stack.callback(browser.close)
        pictures = Path(os.environ.get("SCREENSHOTS", tmp_path)) / framework
        yield SimpleNamespace(
            page=browser.new_page(),
            receiver=receiver,
            pictures=pictures,
            running=shop,
            redis=redis,
            framing=framing,
            stranger=stranger,
        )


def look_at(shop, name):
    """On a phone in the dark, there with text of twice the size, and on a desk."""
    page = shop.page
    views = [
        ("-phone", PHONE, "dark", 100),
        ("-large", PHONE, "light", 200),
        ("", DESKTOP, "light", 100),
    ]
    for suffix, size, scheme, percent in views:
        page.set_viewport_size(size)
        page.emulate_media(color_scheme=scheme)
        page.evaluate(f"document.documentElement.style.fontSize = '{percent}%'")
        page.screenshot(path=shop.pictures / f"{name}{suffix}.png", full_page=True, caret="initial")
        assert (page.evaluate(FITS), page.evaluate(ON_ONE_LINE)) == (True, True), name + suffix


@every_mount
def test_a_customer_finds_and_mends_a_failing_endpoint(shop):
    def press(name, role="button"):
        page.get_by_role(role, name=name).first.click()

    page, receiver, complaints = shop.page, shop.receiver, []
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(shop.running.link())
    expect(page.locator("li", has_text="Accounting")).to_contain_text("failed: HTTP 503")
    look_at(shop, "home")
    press("Accounting", "link")
    expect(page.locator("#activity svg")).to_have_count(2)
    look_at(shop, "endpoint")
    press("Send a test event")
    expect(page.locator("#test")).to_contain_text("<b id=injected>Down</b>")
    look_at(shop, "test")
    page.reload()
    assert sum(b"webhook.ping" in one.body for one in receiver.requests) == 1
    press("Show the secret", "link")
    press("How to verify", "link")
    look_at(shop, "verifying")
    page.go_back()
    expect(page.locator(".secret")).to_have_text(receiver.secret)

    press("Edit", "link")
    look_at(shop, "edit")
    page.get_by_label("URL", exact=True).fill(f"{receiver.url}/mended")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Saved.")
    [first, *_] = receiver.wait_for(14, "/mended")
    wait_until(lambda: page.reload() and "Waiting\n0" in page.inner_text("#health"))
    # The events' own states follow once the worker has written them to the database.
    wait_until(lambda: page.reload() and not page.locator(".rows .badge.waiting").count())
    press("Send past events", "link")
    look_at(shop, "past-events")
    page.get_by_label("were already delivered").check()
    press("Send these events")
    receiver.wait_for(28, "/mended")
    press("Replace a leaked secret", "link")
    look_at(shop, "confirm")

    press("Events", "link")
    look_at(shop, "events")
    page.get_by_label("Search").fill(f"order {first['data']['id']} {first['data']['total']}")
    page.keyboard.press("Enter")
    expect(page.locator(".rows li")).to_have_count(1)
    press("order.placed", "link")
    expect(page.locator("#attempts")).to_contain_text("HTTP 503")
    look_at(shop, "event")
    press("Send again")
    receiver.wait_for(15, "/acme")
    press("Event types", "link")
    look_at(shop, "event-types")
    page.get_by_role("link", name="API", exact=True).click()
    page.locator("#call-create_endpoint summary").click()
    expect(page.locator("#call-create_endpoint")).to_contain_text("event_types")
    look_at(shop, "api")
    with page.expect_download() as download:
        press("Download the OpenAPI document", "link")
    document = json.loads(download.value.path().read_text())
    assert document["servers"] == [{"url": f"{shop.running.url}/api"}]
    with page.expect_popup() as popup:
        press("Get an API key", "link")
    expect(popup.value.locator("body")).to_contain_text("made up, and for development only")
    key = popup.value.locator("li", has_text="acme").locator("code").inner_text()
    assert len(run_first_call(page.inner_text("#first-call"), API_KEY=key)["data"]) == 3
    assert complaints == []
    page.reload()
    page.keyboard.press("Tab")
    expect(page.locator(".skip")).to_be_in_viewport()
    press("Leave")
    expect(page.locator("h1")).to_have_text("You have left")
    look_at(shop, "left")


@pytest.mark.parametrize("shop", ["django", "flask"], indirect=True)
def test_a_customer_edits_an_endpoint_on_a_phone(shop):
    page, complaints = shop.page, []
    page.on("console", lambda message: complaints.append(message.text))
    page.set_viewport_size(PHONE)
    page.goto(shop.running.link())
    page.get_by_role("link", name="Add an endpoint").click()
    page.get_by_label("Filter").fill('{"no_such_key": 1}')
    page.get_by_role("button", name="Count matching events").click()
    expect(page.locator("#matches")).to_contain_text("match none of your latest")
    expect(page.locator("#matches")).to_be_in_viewport(ratio=1)
    expect(page.get_by_label("Filter")).to_be_in_viewport()
    page.screenshot(path=shop.pictures / "matches-phone.png", caret="initial")

    page.get_by_label("URL", exact=True).fill(f"{shop.receiver.url}/acme")
    page.get_by_text("OAuth2 and certificates").click()
    page.get_by_label("CA certificate").fill("no certificate")
    page.get_by_role("button", name="Save").click()
    link = page.locator(".summary").get_by_role("link", name="CA certificate")
    expect(link).to_be_in_viewport(ratio=1)
    page.screenshot(path=shop.pictures / "errors-phone.png", caret="initial")
    assert page.evaluate(FITS)
    link.click()
    expect(page.get_by_label("CA certificate")).to_be_focused()
    for part in ("label[for=ca_cert]", "#ca_cert-help .error"):
        expect(page.locator(part)).to_be_in_viewport()

    page.get_by_label("CA certificate").fill("")
    page.get_by_label("URL", exact=True).press("Enter")
    for text in ("The endpoint was added.", "has the same URL", "match none of your latest"):
        expect(page.get_by_role("status")).to_contain_text(text)
    assert [text for text in complaints if "status of 422" not in text] == []


@every_mount
def test_in_german_in_another_sites_frame_without_third_party_cookies(shop):
    def press(name, role="button"):
        frame.get_by_role(role, name=name).first.click()

    page, receiver, link = shop.page, shop.receiver, shop.running.link("--language", "de")
    page.goto(f"{shop.stranger}/?{link}")
    assert "Endpunkte" not in page.frames[1].content()
    page.goto(f"{shop.framing}/?{link}")
    frame = page.frames[1]
    expect(frame.locator("h1")).to_have_text("Endpunkte")
    assert frame.evaluate("document.cookie = 'a=1; SameSite=None; Secure'; document.cookie") == ""

    frame.locator(".rows a").first.click()
    press("Deaktivieren", "link")
    press("Deaktivieren")
    expect(frame.get_by_role("status")).to_contain_text("Deaktiviert.")
    receiver.respond = lambda one: 422 if b'"total":"666' in one.body else ANSWERS.get(one.path)
    ids = [shop.running.order("acme", total)[1] for total in ("1", "666", "3", "4")]
    frame.goto(frame.url)
    press("Aktivieren und zuerst die 4 verpassten Ereignisse senden")
    expect(frame.get_by_role("status")).to_contain_text("4 Ereignisse werden gesendet")
    ids.append(shop.running.order("acme")[1])
    skip_button = frame.get_by_role("button", name="Dieses Ereignis jetzt überspringen")
    wait_until(lambda: frame.goto(frame.url) and skip_button.count())
    page.screenshot(path=shop.pictures / "in-a-frame.png")

    there, outside = frame.url, page.context.new_page()
    outside.goto(link)
    german = SimpleNamespace(page=outside, pictures=shop.pictures)
    outside.goto(there)
    look_at(german, "de-refused")
    press("Dieses Ereignis jetzt überspringen")
    arrived = [event["data"]["id"] for event in receiver.wait_for(18, "/acme")[14:]]
    assert arrived == [ids[0], *ids[2:]]
    wait_until(lambda: outside.reload() and outside.locator("#left-behind").count())
    look_at(german, "de-left-behind")
    for name, text in [
        ("de-edit", "Bearbeiten"),
        ("de-events", "Ereignisse"),
        ("de-home", "Endpunkte"),
    ]:
        outside.get_by_role("link", name=text, exact=True).click()
        look_at(german, name)
    shop.running.command("webhooks", "revoke-links", "acme")
    frame.goto(there)
    expect(frame.locator("h1")).to_have_text("Kein Zugriff")


@every_mount
def test_a_tab_stops_when_another_has_opened_a_second_tenant(shop):
    home, adding, searching, second = (shop.page.context.new_page() for _ in range(4))
    for tab in (home, adding, searching):
        tab.goto(shop.running.link())
    adding.get_by_role("link", name="Add an endpoint").click()
    adding.get_by_label("URL", exact=True).fill(f"{shop.receiver.url}/from-the-first-tab")
    searching.get_by_role("link", name="Events", exact=True).click()
    second.goto(shop.running.command("webhooks", "portal-link", "globex").split()[-1])

    home.get_by_role("link", name="Add an endpoint").click()
    adding.get_by_role("button", name="Save").click()
    searching.get_by_role("button", name="Find").click()
    for tab in (home, adding, searching):
        expect(tab.locator("h1")).to_have_text("This page is another account's")
    home.go_back()
    home.reload()
    expect(home.locator("main")).to_contain_text("globex")
    look_at(SimpleNamespace(page=home, pictures=shop.pictures), "other-account")
    home.get_by_role("link", name="Open globex").click()
    expect(home.locator(".account")).to_contain_text("globex")
    expect(home.locator("main")).not_to_contain_text("from-the-first-tab")


def sign_in_to_the_admin(page, url):
    page.goto(url)
    page.fill("#id_username", "staff")
    page.fill("#id_password", "staff")
    page.click("input[type=submit]")


def test_staff_mend_a_failing_endpoint_in_the_admin(shop):
    def look(name):
        assert page.evaluate(
            f"{FITS} && [...document.querySelectorAll('.results')]"
            ".every(one => one.scrollWidth <= one.clientWidth)"
        ), name
        page.screenshot(path=shop.pictures / f"admin-{name}.png", full_page=True)

    page, receiver, address = shop.page, shop.receiver, shop.running.serve_pages()
    sign_in_to_the_admin(page, f"{address}/admin/webhook_batch/webhookendpoint/")
    expect(page.locator("#result_list")).to_contain_text("410 Gone")
    assert page.evaluate(BROKEN_WORDS) == []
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
    receiver.wait_for(14, "/mended")
    page.get_by_role("link", name="Back to the endpoint").click()
    page.get_by_role("button", name="Rotate the secret").click()
    look("confirm")
    page.get_by_role("button", name="Rotate the secret").click()
    expect(page.locator(".messagelist")).to_contain_text("new secret")

    page.locator(".object-tools").get_by_role("link", name="Events").click()
    expect(page.locator("#events li")).to_have_count(14)
    page.get_by_role("link", name="Django admin").click()
    expect(page.locator("#content")).to_contain_text("Console")


@every_mount
def test_staff_on_call_use_the_console_by_keyboard(shop, request):
    def use(name, role="link"):
        """Reach a link or a button with the Tab key alone, and press Enter."""
        page.wait_for_load_state()
        target = page.get_by_role(role, name=name, exact=True).last.element_handle()
        for _ in range(300):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return submit()
        raise AssertionError(f"The keyboard cannot reach {name!r}.")

    def submit():
        with page.expect_navigation():
            page.keyboard.press("Enter")

    def look(name):
        look_at(shop, f"console-{name}")
        assert page.evaluate(BROKEN_WORDS) == [], name

    page, receiver, complaints = shop.page, shop.receiver, []
    if request.node.callspec.params["shop"] == "django":
        sign_in_to_the_admin(page, f"{shop.running.url}/admin/webhook_batch/console/")
    else:
        page.goto(f"{shop.running.url}/staff-login")
    expect(page.locator("#verdict")).to_be_visible()
    page.on("console", lambda message: complaints.append(message.text))
    wait_until(lambda: page.reload() and "It is not us" in page.inner_text("#verdict"))
    expect(page.locator(".roster tr", has_text="Accounting")).to_contain_text("HTTP 503")
    expect(page.locator("#timeline svg")).to_have_count(3)
    look("overview")
    use("Accounting")
    look("endpoint")
    use("Edit")
    page.get_by_label("URL", exact=True).fill(f"{receiver.url}/mended")
    submit()
    [first, *_] = receiver.wait_for(14, "/mended")

    use("Plan and suspension")
    page.get_by_label("Most endpoints").fill("7")
    submit()
    expect(page.locator("#plan")).to_contain_text("at most 7 endpoints")
    look("plan")
    for name in ("Audit log", "Erase", "Tenants", "Requests"):
        use(name)
        look(name.lower().replace(" ", "-"))
    use(page.locator("#requests a").first.inner_text())
    look("request")

    use("Events")
    look("events")
    page.get_by_label("Search").fill(first["id"])
    submit()
    expect(page.locator("#events li")).to_have_count(1)
    use("order.placed")
    expect(page.locator("#attempts")).to_contain_text("<b id=injected>Down</b>")
    look("event")
    use("Send again", "button")
    expect(page.get_by_role("status")).to_contain_text("will be sent again")
    use("Erase this event")
    look("erase-events")
    use("Erase 1 event", "button")
    expect(page.get_by_role("status")).to_contain_text("Erased 1 event.")
    use("Erase by text")
    page.get_by_label("Text").fill("total")
    submit()
    expect(page.locator("mark").first).to_be_visible()
    look("erase-by-text")
    page.get_by_label("Text").fill("example.com")
    use(page.inner_text("button.danger"), "button")
    expect(page.locator("#preview")).to_contain_text("Nothing was erased")
    assert complaints == []

    shop.redis.kill()
    use("Overview")
    expect(page.locator("#verdict")).to_contain_text("It is us. Redis is unavailable")
    look_at(shop, "console-outage")


def test_a_customer_reads_the_plan_and_the_audit_log_by_keyboard(shop):
    def follow(name):
        page.get_by_role("link", name=name, exact=True).focus()
        with page.expect_navigation():
            page.keyboard.press("Enter")

    def in_the_shop(code):
        code = f"from celery_webhook_batch.contrib.django import *; {code}"
        process = shop.running.run("shell", [sys.executable, "manage.py", "shell", "-c", code])
        process.check()
        return process.output(this_run=True).split()[-1:]

    page = shop.page
    [link] = in_the_shop(
        "from shop.plans import change_plan; change_plan('acme', 'free');"
        "TenantWebhooks('acme', staff=True).suspend('The invoice of May is unpaid.');"
        "print(portal_link('acme', event_types=['order.*']))"
    )
    page.goto(shop.running.link())
    expect(page.locator("main")).to_contain_text("your plan does not include them: shipment.*")
    look_at(shop, "suspended")
    follow("Orders")
    look_at(shop, "suspended-endpoint")
    follow("Usage")
    expect(page.locator("tfoot")).to_contain_text("Total")
    look_at(shop, "usage")
    follow("Audit log")
    expect(page.locator("main")).to_contain_text("The plan was changed")
    look_at(shop, "audit-log")
    page.goto(shop.running.url + link)
    expect(page.locator("nav a")).to_have_text(["Events", "Event types"])
    look_at(shop, "limited")


@pytest.fixture
def fake_aws(monkeypatch):
    """Have the shop, which must start after this, offer destinations on an imitation of AWS."""
    with FakeAws() as server:
        monkeypatch.setenv("DESTINATIONS", "sqs, s3, eventbridge")
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", HOST_KEY)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", HOST_SECRET)
        yield server


@pytest.mark.parametrize("shop", ["flask"], indirect=True)
def test_a_customer_adds_a_queue_with_a_role(fake_aws, shop):
    page = shop.page
    page.goto(shop.running.link())
    look_at(shop, "home-with-destinations")
    page.get_by_role("link", name="Add an SQS queue").click()
    page.get_by_label("Queue URL").fill(QUEUE)
    page.get_by_role("button", name="Fill the permissions in").click()
    expect(page.locator("#permissions")).to_contain_text(":orders")
    look_at(shop, "add-a-queue")
    fake_aws.trust(page.inner_text("#external-id"))
    page.get_by_label("Role ARN").fill(ROLE)
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("The endpoint was added.")
    _, order_id = shop.running.order("acme")
    wait_until(lambda: [data["id"] for data in fake_aws.data] == [order_id])
    page.reload()
    look_at(shop, "queue")
