"""pytest fixtures. pytest loads this by itself wherever the package is installed."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from . import Captured, Receiver


@pytest.fixture
def webhook_events() -> Iterator["Captured"]:
    """The events that the test would send, collected in place of Redis."""
    from . import capture_events

    with capture_events() as captured:
        yield captured


@pytest.fixture
def webhook_receiver() -> Iterator["Receiver"]:
    """A real local endpoint that verifies signatures."""
    from . import Receiver

    with Receiver() as receiver:
        yield receiver
