"""The package's pytest fixtures. pytest loads them wherever the package is installed."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from . import Captured, Receiver


@pytest.fixture
def webhook_events() -> Iterator["Captured"]:
    """Collect the webhook events that the test would send. No Redis or worker is needed."""
    from . import capture_events

    with capture_events() as captured:
        yield captured


@pytest.fixture
def webhook_receiver() -> Iterator["Receiver"]:
    """Run a local HTTP server that verifies and records the webhooks that it receives."""
    from . import Receiver

    with Receiver() as receiver:
        yield receiver
