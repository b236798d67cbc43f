"""`path("api/webhooks/", include("celery_webhook_batch.contrib.django.api.urls"))`"""

from ....web.api.routes import PATHS, serve
from ..mounting import patterns

app_name = "webhook_api"
urlpatterns = patterns(serve, PATHS.items())
