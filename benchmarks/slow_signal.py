"""A project's receiver of `batch_delivered` that takes a second. A worker imports this."""

import time

from celery_webhook_batch import signals


@signals.batch_delivered.connect
def take_a_second(**_):
    time.sleep(1)
