"""Only staff get into the console, and each can do no more than their `Staff` allows."""

import re

import pytest

from celery_webhook_batch import InvalidEvent, Staff
from celery_webhook_batch.web.console.paths import PATHS
from celery_webhook_batch.web.console.routes import PAGES

from .console_support import console_path, part_of
from .reading import fields_of, text_of
from .support import SCRIPT

FOR_CHANGERS = {
    *("add", "edit", "secret", "test", "recover", "skip", "delete", "act"),
    *("send-again", "dismiss", "resend", "suspension"),
}
FOR_ERASERS = {"erase", "erase-text", "erase-tenant"}


@pytest.fixture
def console_pages(portal, stuck):
    """The address of each of the console's pages, for the stuck endpoint and its event."""
    webhook_id = portal.receiver.requests[0].webhook_id
    values = {"app_id": stuck[0], "event_id": stuck[1], "webhook_id": webhook_id, "name": "pause"}
    query = f"?tenant=t&event={stuck[1]}"
    return {
        name: f"{console_path('overview')}{PATHS[name].format(**values)}"
        + ("?app_id=acme" if name == "settings-endpoint" else query)
        for name in PAGES
    }


def request_page(browser, name, path, token=""):
    """Open the page, or post to it if it has nothing to show."""
    if "GET" in PAGES[name].methods:
        return browser.get(path)
    return browser.post(path, data={"form_token": token})


class TestWhoGetsIntoTheConsole:
    def test_every_page_has_a_handler(self):
        assert PATHS.keys() - PAGES.keys() == {"stylesheet"}

    @pytest.mark.parametrize("answer", ["no setting", None, False, "t", True, {"actor": "a"}])
    def test_nobody_without_a_staff(self, portal, console_pages, answer, site, caplog):
        if answer != "no setting":
            portal.configure(console_staff=lambda request: answer)
        customer = portal.customer()
        for name, path in console_pages.items():
            response = request_page(customer, name, path)
            assert response.status_code == (403 if answer in ("no setting", None, False) else 503)
            assert not re.search(r"alert|It is|<nav", response.text)
        # Without the setting, Django goes by the admin's login, so nothing is missing there.
        lacks_the_setting = answer == "no setting" and "webhook_batch_database" in site.conf
        assert ("set webhook_batch_console_staff" in caplog.text) == lacks_the_setting

    @pytest.mark.parametrize(
        ("role", "refused"),
        [
            ("viewer", FOR_CHANGERS | FOR_ERASERS),
            ("changer", FOR_ERASERS),
            ("eraser", FOR_CHANGERS),
        ],
    )
    def test_each_role_is_refused_just_its_pages(self, sign_in, console_pages, role, refused):
        staff = sign_in(role)
        token = fields_of(staff.html("events"))["form_token"]
        statuses = {
            name: request_page(staff, name, path, token).status_code
            for name, path in console_pages.items()
        }
        assert statuses == {name: 403 if name in refused else 200 for name in PAGES}

    def test_a_viewer_cannot_post_to_a_page_that_it_can_read(self, portal, sign_in, console_pages):
        viewer = sign_in("viewer")
        form = {"form_token": fields_of(viewer.html("events"))["form_token"], "action": "pause"}
        for name in ("plan", "settings-endpoint"):
            assert viewer.post(console_pages[name], data=form).status_code == 403
        assert not portal.site.runtime.inspection.statuses(["acme"])[0].paused_reason

    def test_a_post_needs_this_persons_token(self, portal, sign_in, console_pages):
        staff, other = sign_in(), sign_in("changer")
        token = fields_of(staff.html("events"))["form_token"]
        other.cookies = staff.cookies
        for name, path in console_pages.items():
            if "POST" in PAGES[name].methods:
                answers = [
                    staff.post(path),
                    other.post(path, data={"form_token": token}),
                    staff.post(
                        path, data={"form_token": token}, headers={"Sec-Fetch-Site": "cross-site"}
                    ),
                ]
                assert [answer.status_code for answer in answers] == [403] * 3, name
        assert [entry.action for entry in portal.service(staff=True).audit()] == []

    @pytest.mark.parametrize("role", ["viewer", "eraser"])
    def test_a_viewer_sees_the_filter_and_format_but_no_credential(
        self, portal, sign_in, stuck, console_pages, role
    ):
        portal.service(staff=True).update(stuck[0], filter={"country": "DE"})
        viewer = sign_in(role)
        pages = {name: viewer.get(path).text for name, path in console_pages.items()}
        for name, page in pages.items():
            assert not any(bad in page for bad in (SCRIPT, "hunter", portal.receiver.secret)), name
        assert re.search(
            r'Filter\s*{"country": "DE"}.*Format\s*Standard', text_of(pages["endpoint"])
        )

    def test_no_page_can_be_framed_or_takes_the_portals_templates(self, portal, sign_in, tmp_path):
        (folder := tmp_path / "webhook_batch/portal").mkdir(parents=True)
        (folder / "home.html").write_text("Our brand")
        portal.configure(portal_frame_ancestors=["https://a.example"], portal_templates=tmp_path)
        portal.add_endpoint()
        page = sign_in().open("home", tenant="t")
        assert (page.headers["X-Frame-Options"], "Our brand" in page.text) == ("DENY", False)
        assert "Our brand" in portal.customer().html("home")

    def test_the_audit_log_names_staff_only_to_staff(self, portal, sign_in, stuck):
        staff = sign_in()
        staff.press_button(staff.open("endpoint", stuck[0]), "Pause")
        assert portal.receiver.secret in staff.html("secret", stuck[0])
        assert part_of(staff.html("audit", tenant="t"), "main").count("operator@shop.example") == 2
        assert [entry.actor for entry in portal.service().audit()] == ["staff"] * 2

    def test_staff_takes_values_as_people_give_them(self):
        assert Staff(42, can_change="no", can_erase="True") == Staff("42", False, True)
        for arguments in [(None,), (" ",), ("a", "perhaps")]:
            with pytest.raises(InvalidEvent):
                Staff(*arguments)
