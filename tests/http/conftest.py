import pytest

from celery_webhook_batch.config.loading import load_settings
from celery_webhook_batch.http import Sender


@pytest.fixture
def make_sender():
    senders = []

    def make(resolver=lambda host: ["127.0.0.1"], **settings):
        settings = load_settings({"allowed_networks": "127.0.0.0/8", **settings})
        senders.append(Sender(settings, resolver))
        return senders[-1]

    yield make
    for sender in senders:
        sender.close()
