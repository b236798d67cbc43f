"""The hub's own suites, on SQLAlchemy's store."""

import os

from tests.hub.commands_suite import *  # noqa: F403
from tests.hub.finding_suite import *  # noqa: F403
from tests.hub.model_suite import *  # noqa: F403
from tests.hub.polling_suite import *  # noqa: F403
from tests.hub.service_suite import *  # noqa: F403
from tests.hub.store_suite import *  # noqa: F403
from tests.hub.verifying_suite import *  # noqa: F403

if not os.environ.get("TEST_DATABASE"):
    del TestLockedRows  # noqa: F821
