from django.db.models.signals import post_save

from celery_webhook_batch import connect

from .models import Order


@connect(post_save, sender=Order)
def order_placed(instance, created, **kwargs):
    """Tell the partner about each new order, once its transaction has committed."""
    if not created:
        return None
    event = {
        "type": "order.placed",
        "id": instance.pk,
        "total": instance.total,
        "placed_at": instance.placed_at,
    }
    return instance.partner, event
