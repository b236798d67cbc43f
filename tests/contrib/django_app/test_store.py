"""The hub's own suites, on Django's store."""

from django.db import connection

from tests.hub.commands_suite import *  # noqa: F403
from tests.hub.finding_suite import *  # noqa: F403
from tests.hub.model_suite import *  # noqa: F403
from tests.hub.polling_suite import *  # noqa: F403
from tests.hub.service_suite import *  # noqa: F403
from tests.hub.store_suite import *  # noqa: F403
from tests.hub.verifying_suite import *  # noqa: F403

if connection.vendor == "sqlite":
    del TestLockedRows  # noqa: F821
