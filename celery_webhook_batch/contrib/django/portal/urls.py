"""The customer portal's URLs.

Mount them with `path("webhooks/", include("celery_webhook_batch.contrib.django.portal.urls"))`.
"""

from ....web.portal.paths import PATHS
from ....web.portal.routes import serve
from ..mounting import patterns

app_name = "webhook_portal"
urlpatterns = patterns(serve, PATHS.items())
