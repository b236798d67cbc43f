"""Formats for the workers of `benchmarks.formats`."""

from celery_webhook_batch import Format, formats


def render(event, endpoint):
    return {"hook": endpoint.app_id, "event": event["type"], "payload": event["data"]}


def render_with_a_query(event, endpoint):
    from .handwritten.models import Endpoint

    return render(event, endpoint) | {"known": Endpoint.objects.exists()}


PLAIN = Format(render, formats.timestamped_hmac("X-Signature"))
QUERYING = Format(render_with_a_query, PLAIN.sign)
