"""The tests that every store must pass, unchanged. They use no framework.

A store's own test module imports all names from each suite here, and has these fixtures:

    site      with a Celery app whose hub uses that store, on an empty database
    back_up   a function that saves the database, and returns one that restores it, counters too
    beside    a function that runs another on a thread, with a connection of its own
"""

import pytest

pytest.register_assert_rewrite(
    *(
        f"tests.hub.{name}_suite"
        for name in ("commands", "finding", "model", "polling", "service", "store", "verifying")
    )
)
