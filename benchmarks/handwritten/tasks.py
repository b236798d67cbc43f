from celery import shared_task
from django.db import transaction

from ..project import post_to_url
from .models import Attempt, Delivery, Endpoint, Event


def publish(event_type, data, *, tenant):
    event = Event.objects.create(tenant=tenant, data={"type": event_type, "data": data})
    endpoints = Endpoint.objects.filter(tenant=tenant)
    rows = Delivery.objects.bulk_create(Delivery(event=event, endpoint=one) for one in endpoints)
    transaction.on_commit(
        lambda: [deliver.delay(row.pk, row.endpoint.url, event.data) for row in rows]
    )


@shared_task(name="handwritten.deliver", ignore_result=True)
def deliver(pk, url, payload):
    """Its message has all that it sends, which spares it a query."""
    post_to_url(url, payload)
    with transaction.atomic():
        Attempt.objects.create(delivery_id=pk, status=200)
        Delivery.objects.filter(pk=pk).update(delivered=True)
