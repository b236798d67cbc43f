"""A copy of the database sends nothing, while a failover, a restore and a lost Redis go on.

Here the database is made to look moved by changing the identity that it has recorded.
`tests/deployments/test_copies.py` makes real copies.
"""

import pytest

from celery_webhook_batch import WebhookBatchError, buffer_event, flush_app, operations, recover
from celery_webhook_batch.hub.jobs.maintenance import run_maintenance
from celery_webhook_batch.hub.mail import notices
from celery_webhook_batch.hub.records import Notice
from celery_webhook_batch.operations.doctor import diagnose

from .health_suite import ADDRESS
from .support import deliver

ORIGINAL = "shop at db.production:5432"


def move(project):
    project.set_column("adoption", "identity", ORIGINAL)


def lose_redis(project):
    project.site.redis.client.flushall()


def become_a_copy(project):
    move(project)
    project.configure(prefix="staging")


@pytest.fixture
def adopted(project):
    """The app id of an endpoint that has had one event, and has a second waiting."""
    app_id = project.add_endpoint(notify_email=ADDRESS)
    project.publish(1)
    flush_app(app_id)
    project.publish(2)
    return app_id


class TestAdoption:
    def test_a_copy_sends_and_mails_nothing_and_says_why(self, project, mails, adopted, caplog):
        notices.enqueue(project.hub, [Notice(adopted, "set_aside", ADDRESS)])
        unverified = project.add_endpoint(path="/unverified")
        project.overwrite(unverified, challenge_due_at=project.days_ago(1))
        project.configure(verify_urls=True)
        become_a_copy(project)
        project.publish(3)
        project.hub.has_notices = True
        buffer_event(adopted, {"data": 4})
        buffer_event("acme", {"data": "in the settings"})
        recover()
        deliver(2)
        staff = project.staff()
        for send in (staff.send_test, operations.ping, lambda _: staff.verify(unverified)):
            with pytest.raises(WebhookBatchError, match="webhooks adopt"):
                send(adopted)
        assert [request.path for request in project.receiver.requests] == ["/", "/acme"]
        assert (mails, operations.status(adopted).events) == ([], 3)
        [fault] = operations.verdict().faults
        assert (fault.cause, ORIGINAL in fault.message) == ("copy", True)
        assert "webhooks adopt --disable-endpoints" in fault.fix
        assert fault.fix in {finding.fix for finding in diagnose(project.site.current, 0.01)}
        assert f"{fault.message} {fault.fix}" in caplog.messages

    def test_a_copy_that_cannot_be_checked_disables_no_endpoint(self, project, adopted):
        project.overwrite(adopted, silent_since=project.days_ago(400))
        become_a_copy(project)
        tokens_key = project.site.runtime.scripts.keys.single(b"database-tokens")
        project.site.redis.client.rpush(tokens_key, "a value of the wrong type")
        run_maintenance(project.hub, 0)
        assert project.endpoint(adopted).enabled

    def test_adopting_sends_what_waited(self, project, mails, adopted, command):
        notices.enqueue(project.hub, [Notice(adopted, "set_aside", ADDRESS)])
        become_a_copy(project)
        deliver()
        assert "is adopted" in command("adopt")
        recover()
        deliver()
        assert (project.arrived(), len(mails), operations.verdict().faults) == ([1, 2], 1, [])

    def test_adopting_for_staging_silences_the_old_endpoints(
        self, project, mails, adopted, command
    ):
        notices.enqueue(project.hub, [Notice(adopted, "set_aside", ADDRESS)])
        become_a_copy(project)
        buffer_event(adopted, {"data": 4})
        deliver()
        assert "is a copy" in operations.status(adopted).last_error
        assert "Disabled 1 endpoint," in command("adopt", "--disable-endpoints", "--actor", "ops")
        project.add_endpoint(path="/new")
        project.publish(3)
        recover()
        deliver()
        assert (project.arrived("/"), project.arrived("/new"), mails) == ([1], [3], [])
        assert (
            project.endpoint(adopted).notify_email is operations.status(adopted).last_error is None
        )
        [entry] = project.staff().audit(1)
        assert (entry.action, entry.actor, entry.app_id) == ("disable", "ops", adopted)

    def test_disabling_the_originals_endpoints_asks_first(self, project, adopted, command):
        question = command("adopt", "--disable-endpoints", typed="n\n", fails=True)
        assert ("not known to be a copy" in question, project.endpoint(adopted).enabled) == (
            True,
            True,
        )

    @pytest.mark.parametrize("faults", [(move, lose_redis), (lose_redis, move)])
    @pytest.mark.parametrize("noticed_by", [recover, deliver])
    def test_a_failover_and_a_loss_of_redis_each_go_on(self, project, adopted, faults, noticed_by):
        for number, fault in enumerate(faults, 3):
            fault(project)
            project.configure()
            noticed_by()
            project.publish(number)
            deliver()
        assert project.arrived() == [1, 2, 3, 4]

    def test_a_backup_from_before_an_adoption_goes_on(self, project, adopted, back_up, command):
        restore = back_up()
        command("adopt")
        deliver()
        restore()
        deliver()
        assert project.arrived() == [1, 2, 2]

    def test_a_copy_that_is_loaded_under_a_running_worker_is_held(self, project, adopted, back_up):
        project.set_column("adoption", "token", "production's")
        move(project)
        load_production = back_up()
        project.sql("DELETE FROM webhook_batch_adoption")
        deliver()
        assert project.arrived() == [1, 2]
        load_production()
        deliver()
        recover()
        assert project.arrived() == [1, 2]

    def test_an_empty_database_waits_for_the_dump_that_is_being_loaded(self, project):
        recover()
        assert project.count("adoption") == 0
        assert project.tables()[0] == "adoption"

    def test_only_a_worker_records_the_identity(self, project, adopted):
        move(project)
        project.configure()
        assert project.staff().send_test(adopted).delivered
        operations.verdict()
        assert project.column("adoption", "identity") == [ORIGINAL]

    def test_a_full_redis_that_lacks_the_token_still_takes_results(self, project, adopted):
        def fill_redis(_):
            redis.delete(project.site.runtime.scripts.keys.single(b"database-tokens"))
            redis.config_set("maxmemory", 1)

        redis, project.receiver.respond = project.site.redis.client, fill_redis
        project.configure()
        flush_app(adopted)
        assert project.states() == ["delivered"] * 2
