"""The hub's own suites, on Django's store."""

from tests.hub.model_suite import *  # noqa: F403
from tests.hub.store_suite import *  # noqa: F403
