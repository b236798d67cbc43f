"""Which language a page is in, and that every text on the page is translated."""

import json
import re

import pytest

from harness import messages
from harness.processes import wait_until

from .access_suite import every_path
from .reading import path_of, text_of


def write_translation(folder, tag, texts):
    lines = ['msgid ""\nmsgstr "Plural-Forms: nplurals=2; plural=(n != 1);\\n"\n']
    for text, translation in texts.items():
        if isinstance(text, str):
            lines += [f"msgid {quoted(text)}\nmsgstr {quoted(translation)}\n"]
        else:
            lines += [f"msgid {quoted(text[0])}\nmsgid_plural {quoted(text[1])}"]
            lines += [f"msgstr[0] {quoted(translation)}\nmsgstr[1] {quoted(translation)}\n"]
    (folder / f"{tag}.po").write_text("\n".join(lines), encoding="utf-8-sig", newline="\r\n")


def quoted(text):
    return json.dumps(text, ensure_ascii=False)


class TestLanguages:
    @pytest.mark.parametrize(
        ("link", "browser", "expected"),
        [
            (None, "", "en"),
            (None, "fr-FR,fr;q=0.9,de-AT;q=0.8,en;q=0.7", "de-at"),
            (None, "en-GB,de;q=0.5", "en-gb"),
            (None, "de-Nowhere,*", "de-nowhere"),
            (" DE_de", "en", "de-de"),
            ("en", "de", "en"),
            ("fr", "de", "de"),
            (None, "en;q=0.1, de ;q=0.9", "de"),
            (None, "fr,de;q=0", "en"),
        ],
    )
    def test_the_link_comes_before_the_browser(self, portal, link, browser, expected):
        page = portal.browser(portal.link(language=link), **{"Accept-Language": browser}).html(
            "home"
        )
        assert f'lang="{expected}"' in page
        assert ("Endpunkte" in page) == expected.startswith("de")

    @pytest.mark.parametrize("ending", ["left", "expired", "withdrawn"])
    def test_refusals_keep_the_language_of_a_link_that_has_ended(self, portal, ending):
        customer = portal.customer(language="de", expires=2 if ending == "expired" else 60)
        if ending == "left":
            assert "Sie haben die Webhooks verlassen" in customer.press("leave")
        elif ending == "withdrawn":
            portal.service().revoke_links()
        wait_until(lambda: customer.get(path_of("home")).status_code == 403)
        assert "Kein Zugriff" in customer.read("home")
        assert 'lang="de"' in customer.html("leave")  # A GET is not allowed there.
        customer.get(portal.link())
        assert "You have left" in customer.press("leave")

    def test_a_link_that_is_opened_too_late_is_refused_in_its_language(self, portal):
        link = portal.link(language="de", expires=0.01)
        wait_until(lambda: "Kein Zugriff" in portal.browser().get(link).text)

    def test_a_login_does_not_inherit_the_language_of_an_earlier_link(self, portal):
        portal.configure(portal_tenant=lambda request: "t")
        customer = portal.customer(language="de")
        assert "Endpoints" in customer.press("leave")
        assert "Not found" in customer.read("endpoint", "ep_0")

    def test_a_project_can_keep_to_its_own_languages(self, portal):
        portal.configure(languages="EN")
        assert "Endpoints" in portal.customer(language="de").read("home")
        portal.configure(languages=["de"])
        assert "Endpunkte" in portal.customer(language="en").read("home")

    def test_a_redirect_is_explained_in_german(self, portal):
        app_id, customer = portal.add_endpoint("/a"), portal.customer(language="de")
        portal.receiver.fail(301, headers={"Location": "/a/"})
        [event_id] = portal.publish(1)
        portal.deliver()
        text = customer.press("test", app_id) + customer.read("event", event_id)
        assert (text.count("eine Weiterleitung auf"), "redirect" in text) == (5, False)

    def test_german_has_its_own_numbers_dates_and_plurals(self, portal):
        app_id, customer = portal.add_endpoint(), portal.customer(language="de")
        customer.press("act", app_id, "disable")
        portal.publish(1)
        assert "1 Ereignis wurde nicht gesendet" in customer.read("endpoint", app_id)
        portal.publish(*range(999))
        text = customer.read("endpoint", app_id)
        assert re.search(r"1\.000 Ereignisse wurden nicht .* vom \d\d\.\d\d\.\d{4}, \d\d:", text)

    @pytest.mark.thorough
    def test_no_english_is_left_on_any_page(self, portal, tmp_path):
        """The test's language turns each text into "§", so any word left is untranslated."""

        def sign_for(text):
            return " ".join(
                ["§", *re.findall(r"{\w+}", text if isinstance(text, str) else text[1])]
            )

        write_translation(tmp_path, "ja", {text: sign_for(text) for text in messages.texts()})
        portal.configure(translations=tmp_path)
        app_id, off = portal.add_endpoint(), portal.add_endpoint(url="http://127.0.0.1:1/")
        portal.receiver.fail(422)
        [event_id], customer = portal.publish(1), portal.customer(language="ja")
        wait_until(lambda: portal.deliver() or portal.service().health(app_id).refused_event_id)
        pages = [customer.html("home"), customer.submit("test", off).text]
        customer.press("act", off, "disable")
        portal.publish(2)
        bad = dict.fromkeys(["filter", "rate_limit", "notify_email", "event_types"], "?")
        bad |= dict.fromkeys(["client_cert", "ca_cert", "scope", "url", "headers"], "?")
        pages += [
            customer.submit("add", **bad).text,
            customer.html("events", text="9", state="not_sent"),
        ]
        for path, _ in [*every_path(app_id, event_id), *every_path(off, event_id)]:
            pages += [customer.get(path).text]
            if "/delete/" not in path:
                pages += [customer.post(path, data={"form_token": customer.token}).text]
        without_data = (
            re.sub(r"<(pre|code|textarea).*?</\1>", "", page, flags=re.S) for page in pages
        )
        words = {
            word
            for page in without_data
            for word in re.findall(r"[A-Za-z]{3,}", text_of(page.replace("<", " <")))
        }
        names = {"HTTP", "UTC", "CST", "CDT", "Standard", "CloudEvents", "Slack", "Discord", "http"}
        assert words - names - {"standardwebhooks", "com"} == set()

    def test_a_project_rewords_and_its_text_stays_text(self, portal, tmp_path):
        write_translation(tmp_path, "de_DE", {"Endpoints": "<b>Ziele</b>"})
        portal.configure(translations=tmp_path)
        assert "<b>Ziele</b> Ereignisse" in portal.customer(language="de-DE").read("home")
