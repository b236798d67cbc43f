from django.contrib import admin
from django.urls import include, path
from shop import views

urlpatterns = [
    path("orders", views.place_order),
    path("orders/<int:order_id>/shipment", views.set_shipment_status),
    path("keys", views.keys),
    path("admin/", admin.site.urls),
    path("webhooks/", include("celery_webhook_batch.contrib.django.portal.urls")),
    path("api/", include("celery_webhook_batch.contrib.django.api.urls")),
]
