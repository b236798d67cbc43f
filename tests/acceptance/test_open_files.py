"""A process that lives for weeks must not gather open files by calling the package."""

import gc

import psutil
import pytest

from celery_webhook_batch import Control, buffer_event, operations, recover
from celery_webhook_batch.operations.doctor import diagnose


def delete_a_task(app):
    assert Control(app).delete_task(app.send_task("spam").id)


def abandon_a_search(app):
    app.send_task("spam")
    assert next(iter(Control(app).find_tasks()))


CALLS = {
    "buffer_event": lambda app: buffer_event("acme", 1),
    "recover": lambda app: recover(),
    "status": lambda app: operations.status("acme"),
    "metrics": lambda app: operations.metrics(),
    "doctor": lambda app: diagnose(app, timeout=0.01),
    "delete_task": delete_a_task,
    "find_tasks": abandon_a_search,
}


@pytest.fixture
def no_garbage_collection():
    """Files must be closed at once: a collection may not come before the limit is reached."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_garbage_collection")
def test_repeated_calls_open_no_further_files(site):
    app, process = site.app(), psutil.Process()
    for name, call in CALLS.items():
        call(app)
        after_the_first = process.num_fds()
        for _ in range(20):
            call(app)
        assert process.num_fds() <= after_the_first, name
