from django.db import transaction
from django.forms import modelform_factory
from django.http import JsonResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from .models import Order

OrderForm = modelform_factory(Order, fields=["partner", "total"])
CARD_LIMIT = 1000
#: Made up, and for development only.
API_KEYS = {f"Bearer {name}-key": name for name in ("acme", "globex", "initech")}


def api_tenant(request):
    return API_KEYS.get(request.headers.get("Authorization"))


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
