from django.db import transaction
from django.forms import modelform_factory
from django.http import HttpResponse, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from .keys import API_KEYS, KEYS_PAGE
from .models import Order

OrderForm = modelform_factory(Order, fields=["partner", "total"])
CARD_LIMIT = 1000


def api_tenant(request):
    return API_KEYS.get(request.headers.get("Authorization"))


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
