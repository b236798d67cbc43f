"""The staff console's URLs.

Mount them with `path("ops/", include("celery_webhook_batch.contrib.django.console.urls"))`.
"""

from functools import partial

from ....web.console.access import Member, admit_by_setting
from ....web.console.paths import PATHS
from ....web.console.routes import serve
from ....web.portal.page_request import PageRequest
from ..mounting import patterns
from .permissions import admit_by_admin_login


def _admit(page_request: PageRequest) -> Member | None:
    admit = admit_by_setting if page_request.settings.console_staff else admit_by_admin_login
    return admit(page_request)


app_name = "webhook_console"
urlpatterns = patterns(partial(serve, admit=_admit), PATHS.items())
