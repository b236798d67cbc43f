from django.contrib import admin
from django.urls import include, path

urlpatterns = [
    path("admin/", admin.site.urls),
    path("webhooks/", include("celery_webhook_batch.contrib.django.portal.urls")),
    path("ops/webhooks/", include("celery_webhook_batch.contrib.django.console.urls")),
    path("api/", include("celery_webhook_batch.contrib.django.api.urls")),
]
