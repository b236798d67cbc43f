"""The mails to customers, through a real SMTP server.

These need one more fixture: `use_smtp`, a function that sends the application's mail to a port.
"""

from datetime import timedelta
from email import message_from_bytes, policy

import pytest
from aiosmtpd.controller import Controller

from celery_webhook_batch import operations, recover
from harness.processes import free_port, wait_until


class Inbox(list):
    #: The server temporarily refuses any mail that has this text in its subject.
    refusing = None

    async def handle_DATA(self, server, session, envelope):
        mail = message_from_bytes(envelope.content, policy=policy.default)
        if self.refusing is not None and self.refusing in mail["Subject"]:
            return "451 Try again later"
        self.append(mail)
        return "250 OK"

    @property
    def last_words(self):
        return [mail["Subject"].split()[-1] for mail in self]


@pytest.fixture
def inbox(portal, use_smtp):
    server = Controller(inbox := Inbox(), "127.0.0.1", free_port(), server_hostname="localhost")
    server.start()
    use_smtp(server.port)
    portal.configure(product_name=" Acme\nShop ", retry_base=0.001, retry_max=0.001)
    yield inbox
    server.stop()


def fail(portal, app_id):
    portal.receiver.fail(503)
    portal.publish(1)
    wait_until(lambda: [portal.deliver(), portal.service().endpoint(app_id).is_told_failing][1])


def mend(portal, app_id):
    portal.receiver.succeed()
    wait_until(lambda: portal.deliver() and not operations.status(app_id).events)


def drain(portal, app_id):
    wait_until(lambda: [recover(), not portal.hub.store.notices_of(app_id)][1])


class TestMails:
    def test_each_names_the_product_and_links_to_the_endpoint(self, portal, inbox):
        app_id = portal.add_endpoint(notify_email=" ops@acme.example ", set_aside_after=0)
        fail(portal, app_id)
        mend(portal, app_id)
        portal.receiver.respond = lambda request: 400 if b'"bad"' in request.body else 200
        portal.publish("bad", 2)
        mend(portal, app_id)
        assert inbox.last_words == ["failing", "again", "aside"]
        assert "HTTP 503" in inbox[0].get_content()
        for mail in inbox:
            text = mail.get_content()
            assert (mail["To"], mail["Subject"][:12]) == ("ops@acme.example", "[Acme Shop] ")
            assert ("Acme Shop sends you" in text, "410 " in text, "token" in text) == (
                True,
                False,
                False,
            )
            [link] = [line for line in text.splitlines() if line.startswith(portal.address)]
            assert f"<code>{app_id}</code>" in portal.customer().get(link).text

    def test_they_tell_of_an_event_that_is_refused_and_then_skipped(self, portal, inbox):
        app_id = portal.add_endpoint(notify_email="ops@acme.example")
        portal.receiver.respond = lambda request: 422 if b'"bad"' in request.body else 200
        portal.publish("bad", 2)
        wait_until(lambda: [portal.deliver(), inbox][1])
        portal.service().skip(app_id)
        portal.deliver()
        first, second = (mail.get_content() for mail in inbox)
        assert ("you can skip it there" in first, "1 event is set aside" in second) == (True, True)

    def test_a_410_in_the_language_in_which_the_address_was_saved(self, portal, inbox):
        app_id = portal.add_endpoint(description="Büro")
        portal.customer(language="de").fill_in("edit", app_id, notify_email="ops@acme.example")
        portal.receiver.fail(410)
        portal.publish(1)
        portal.deliver()
        assert inbox.last_words == ["gestört"]
        assert all(
            phrase in inbox[0].get_content() for phrase in ("Büro", "mit 410 Gone geantwortet")
        )

    def test_works_again_does_not_overtake_an_is_failing_that_waits(self, portal, inbox):
        app_id, store = portal.add_endpoint(notify_email="ops@acme.example"), portal.hub.store
        inbox.refusing = ""
        fail(portal, app_id)
        store.finish_notice(*store.notices_of(app_id), store.now() + timedelta(hours=1))
        inbox.refusing = None
        mend(portal, app_id)
        assert (inbox, len(store.notices_of(app_id))) == ([], 2)

    @pytest.mark.parametrize("refusing", ["", "failing"])
    def test_works_again_does_not_come_if_is_failing_could_not(self, portal, inbox, refusing):
        app_id, inbox.refusing = portal.add_endpoint(notify_email="ops@acme.example"), refusing
        fail(portal, app_id)
        mend(portal, app_id)
        inbox.refusing = None
        drain(portal, app_id)
        assert inbox.last_words == []
        inbox.refusing = refusing
        fail(portal, app_id)
        inbox.refusing = None
        drain(portal, app_id)
        assert inbox.last_words == ["failing"]

    def test_nor_does_it_come_alone_to_a_new_address(self, portal, inbox):
        app_id = portal.add_endpoint(notify_email="old@acme.example")
        fail(portal, app_id)
        portal.service().update(app_id, notify_email="new@acme.example")
        mend(portal, app_id)
        assert [mail["To"] for mail in inbox] == ["old@acme.example"]
