"""The customer API's URLs.

Mount them with `path("api/webhooks/", include("celery_webhook_batch.contrib.django.api.urls"))`.
"""

from ....web.api.routes import OTHER, PATHS, serve
from ..mounting import patterns
from . import unclaimed

app_name = "webhook_api"
urlpatterns = patterns(serve, [*PATHS.items(), (OTHER, unclaimed.ROUTE)])
