"""Formats for workers to import, and a receiver's check of a timestamped signature."""

import time

import stripe

from celery_webhook_batch import Format, formats

HEADER = "X-Acme-Signature"


def _sleepy(event, endpoint):
    time.sleep(event.get("sleep", 0))
    return event


SLEEPY = Format(_sleepy, formats.timestamped_hmac(HEADER))


def is_signed(request, secret):
    try:
        header = request.headers[HEADER.lower()]
        return stripe.WebhookSignature.verify_header(request.body.decode(), header, secret, 300)
    except stripe.SignatureVerificationError:
        return False
