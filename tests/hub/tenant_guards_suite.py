"""The rules about actors, access and staff's endpoints, in races and other rare conditions."""

from concurrent.futures import wait
from contextvars import copy_context
from dataclasses import replace

import pytest

from celery_webhook_batch.errors import ConfigurationError
from celery_webhook_batch.hub.endpoints.encryption import Unreadable
from celery_webhook_batch.hub.errors import NotAllowed
from celery_webhook_batch.hub.tenants.audit import acting_as

from .commands_suite import command  # noqa: F401
from .support import needs_row_locks

# ruff: noqa: F811


class TestTenantGuards:
    @needs_row_locks
    @pytest.mark.parametrize("method", ["delete", "rotate_secret", "end_old_secrets"])
    def test_a_call_that_waits_for_the_mark_of_staff_is_refused(self, project, beside, method):
        app_id, staff, customer = project.add_endpoint(), project.staff(), project.customer()
        staff.rotate_secret(app_id)
        with project.store.atomic():
            marked = staff.update(app_id, staff_owned=True)
            call = beside(lambda: getattr(customer, method)(app_id))
            assert not wait([call], timeout=0.3).done
        assert isinstance(call.exception(20), NotAllowed)
        assert staff.endpoint(app_id).live_secrets() == marked.live_secrets()

    @needs_row_locks
    def test_setting_a_plan_by_command_locks_the_endpoints_first(self, project, beside, command):
        app_id, staff = project.add_endpoint(), project.staff()
        with project.store.atomic():
            staff.update(app_id, description="locked")
            other = beside(lambda: command("tenants", "set-plan", "t", "--most-endpoints", "1"))
            assert not wait([other], timeout=0.5).done
            staff.set_plan(history_days=3)
        other.result(20)
        assert staff.plan()[:2] == (1, 3)

    @pytest.mark.parametrize(
        "unreadable", ["url", "secret", "retired_secrets", "headers", "oauth2", "client_cert"]
    )
    def test_one_unreadable_credential_does_not_reveal_the_others(self, project, unreadable):
        app_id = project.add_endpoint(path="/hunter2", headers={"X-Key": "hunter2"})
        endpoint = replace(
            project.staff().endpoint(app_id),
            secret="hunter2",
            retired_secrets=[["hunter2", 1]],
            oauth2={"client_secret": "hunter2"},
            client_cert="hunter2",
        )
        seen = replace(endpoint, **{unreadable: Unreadable("fernet:x")}).without_credentials()
        assert (seen.is_unreadable, "hunter2" in repr(vars(seen))) == (True, False)

    def test_an_actors_block_that_changes_its_context_names_the_cure(self):
        block = acting_as("erika")  # FastAPI runs a dependency that is not async in this way.
        copy_context().run(block.__enter__)
        with pytest.raises(ConfigurationError, match="make the dependency async"):
            copy_context().run(block.__exit__, None, None, None)
