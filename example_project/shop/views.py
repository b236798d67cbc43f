from django.db import transaction
from django.forms import modelform_factory
from django.http import HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from celery_webhook_batch import Access

from .keys import API_KEYS, KEYS_PAGE
from .models import Order, Shipment

OrderForm = modelform_factory(Order, fields=["partner", "total"])
ShipmentForm = modelform_factory(Shipment, fields=["status"])
CARD_LIMIT = 1000


def api_tenant(request):
    partner = API_KEYS.get(request.headers.get("Authorization"))
    return partner and Access(partner, actor=f"{partner}'s API key")


def keys(request):
    return HttpResponse(KEYS_PAGE)


class CardDeclined(Exception):
    pass


def charge(order):
    if order.total > CARD_LIMIT:
        raise CardDeclined


@csrf_exempt
@require_POST
def place_order(request):
    form = OrderForm(request.POST)
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    try:
        with transaction.atomic():
            order = form.save()
            charge(order)
    except CardDeclined:
        # The order was rolled back, and its webhooks with it.
        return JsonResponse({"error": "card declined"}, status=402)
    return JsonResponse({"id": order.pk}, status=201)


@csrf_exempt
@require_POST
def set_shipment_status(request, order_id):
    shipment = Shipment(order=get_object_or_404(Order, pk=order_id))
    form = ShipmentForm(request.POST, instance=shipment)
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    form.save()  # Setting the same status again publishes nothing.
    return JsonResponse({"status": shipment.status})
