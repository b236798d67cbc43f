from django.db.models.signals import post_save
from django.dispatch import receiver

from celery_webhook_batch import connect
from celery_webhook_batch.contrib.django import publish, watch

from .models import Order, Shipment

# Publishes shipment.created, shipment.updated and shipment.deleted, with no code in the views.
watch(Shipment, "shipment", tenant=lambda shipment: shipment.order.partner, fields=["status"])


@connect(post_save, sender=Order)
def tell_the_warehouse(instance, created, **kwargs):
    """One fixed endpoint, from the settings."""
    return ("warehouse", {"type": "order.placed", "data": {"id": instance.pk}}) if created else None


@receiver(post_save, sender=Order)
def tell_the_partner(instance, created, **kwargs):
    """Whatever endpoints the partner has in the database."""
    if created:
        publish(
            "order.placed", {"id": instance.pk, "total": instance.total}, tenant=instance.partner
        )
