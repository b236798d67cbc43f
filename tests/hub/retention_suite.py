"""How pruning follows each tenant's `history_days`, and how long the audit log is kept."""

import random
from datetime import timedelta

import pytest

from celery_webhook_batch import buffer_event, operations
from celery_webhook_batch.hub.jobs import maintenance, retention
from celery_webhook_batch.hub.store import plan_pruning
from tests.support.variants import first_and_variants

from .store_suite import attempt
from .support import deliver, deliver_all, needs_row_locks


class Calendar:
    """Moves the clock of the database's connector, and prunes until nothing more is due."""

    def __init__(self, project, monkeypatch):
        self.project, self.monkeypatch, self.days = project, monkeypatch, 0
        self.follow_settings()

    def follow_settings(self, **settings):
        if settings:
            self.project.configure(**settings)
        connector = self.project.store.db.connector
        now = type(connector).now
        self.monkeypatch.setattr(
            connector, "now", lambda: now(connector) + timedelta(days=self.days)
        )
        hub, time_of = self.project.hub, type(self.project.hub).time_of
        self.monkeypatch.setattr(
            hub, "time_of", lambda seconds: time_of(hub, seconds) + timedelta(days=self.days)
        )

    def prune_on(self, day):
        """Prune on this day, and return the tenant of each event that is left."""
        self.days = day
        # Daily maintenance would have kept the keys alive in which the walks save their progress.
        self.project.set_column("publishkey", "created_at", self.project.store.now())
        maintenance._prune(self.project.hub, float("inf"))
        return self.project.column("webhookevent", "tenant")


@pytest.fixture
def calendar(project, monkeypatch):
    # Small pages, so that every loop needs several.
    monkeypatch.setattr(plan_pruning, "_ROWS_READ_AT_ONCE", 3)
    monkeypatch.setattr(plan_pruning, "EVENTS_IN_A_PAGE", 2)
    monkeypatch.setattr(retention, "EVENTS_IN_A_PAGE", 2)
    return Calendar(project, monkeypatch)


def add_tenant(project, tenant, days, events=1):
    """Give a tenant a plan, an endpoint and delivered events, and return the app id."""
    project.staff(tenant).set_plan(history_days=days)
    app_id = project.add_endpoint(tenant, max_events=1)
    project.publish(*range(events), tenant=tenant)
    deliver_all()
    return app_id


class TestPruningByPlans:
    def test_each_tenant_keeps_its_own_days(self, project, calendar):
        days = {"acme": 3, "ACME": 7, "acme ": None, "long": 90, "longest": 365}
        app_ids = {name: add_tenant(project, name, length) for name, length in days.items()}
        buffer_event("acme", "to an endpoint in the settings")
        deliver()
        for day in (2.9, 3.1, 6.9, 7.1, 29.9, 30.1, 89.9, 90.1, 364.9, 365.1):
            kept = [name for name, length in days.items() if (length or 30) > day]
            assert calendar.prune_on(day) == kept
            senders = [*map(app_ids.get, kept), *["acme"] * (day < 30)]
            assert project.column("sentbatch", "app_id") == senders
            assert project.count("batchattempt") == len(senders)

    @pytest.mark.parametrize(
        ("old", "new", "day"), [(90, 3, 10), (None, 3, 10), (90, None, 40), (90, 50, 60)]
    )
    def test_a_shorter_plan_prunes_what_was_passed_over(self, project, calendar, old, new, day):
        add_tenant(project, "T", 365)
        add_tenant(project, "t", old, events=5)
        add_tenant(project, "same", new)
        assert calendar.prune_on(day) == ["T", *"ttttt"]
        project.staff().set_plan(history_days=new)
        assert (calendar.prune_on(day), project.count("sentbatch")) == (["T"], 1)
        assert project.count("tenant") == (3 if new else 1)

    @pytest.mark.parametrize(("old", "new"), [(3, 90), (3, None), (None, 90)])
    def test_a_longer_plan_keeps_what_is_still_there(self, project, calendar, old, new):
        add_tenant(project, "t", old)
        calendar.prune_on(2)
        project.staff().set_plan(history_days=new)
        assert (calendar.prune_on((new or 30) - 0.1), project.count("sentbatch")) == (["t"], 1)
        assert (calendar.prune_on((new or 30) + 0.1), project.count("sentbatch")) == ([], 0)

    @pytest.mark.parametrize("old", [None, 3])
    def test_a_plan_that_is_raised_during_a_round_counts_from_the_next_page(
        self, project, calendar, old
    ):
        add_tenant(project, "t", old, events=3)
        calendar.prune_on(0)
        calendar.days = (old or 30) + 1
        pruners = retention.pruners(project.hub)
        if old:  # The walk reads all three requests, and prunes the first two.
            assert pruners[1]()
        project.staff().set_plan(history_days=90)
        for prune_a_page in pruners:
            while prune_a_page():
                pass
        assert project.count("sentbatch") == (1 if old else 3)
        assert project.count("webhookevent") == 3

    def test_a_changed_setting_applies_to_what_was_passed_over(self, project, calendar):
        for name, days in {"none": None, "short": 3, "long": 90}.items():
            add_tenant(project, name, days)
        assert calendar.prune_on(10) == ["none", "long"]
        calendar.follow_settings(history_days=3)
        assert calendar.prune_on(10) == ["long"]

    def test_an_unfinished_event_stays_until_a_day_after_it_is_finished(self, project, calendar):
        operations.pause(add_tenant(project, "t", 3))
        project.publish("waits", "is set aside")
        project.sql(
            "UPDATE webhook_batch_delivery SET state = 'set_aside' WHERE id = :id",
            id=project.column("delivery", "id")[-1],
        )
        assert calendar.prune_on(4) == calendar.prune_on(100) == ["t", "t"]
        project.set_column("delivery", "state", "dismissed")
        assert calendar.prune_on(101.1) == []

    def test_an_event_that_was_kept_does_not_outlast_a_longer_plan(self, project, calendar):
        operations.pause(add_tenant(project, "t", 3))
        project.publish("waits")
        calendar.prune_on(20)
        project.set_column("delivery", "state", "dismissed")
        project.staff().set_plan(history_days=40)
        assert (calendar.prune_on(20), calendar.prune_on(39.9)) == (["t"], ["t"])
        assert project.count("webhookevent", "prunable_from < created_at") == 0
        assert calendar.prune_on(40.1) == []

    def test_a_request_for_all_tenants_does_not_keep_an_event(self, project, calendar):
        project.staff("short").set_plan(history_days=3)
        project.staff("long").set_plan(history_days=90)
        project.add_endpoint("", all_tenants=True)
        for tenants in (["short", "none"], ["long"]):
            for tenant in tenants:
                project.publish(1, tenant=tenant)
            deliver_all()
        assert (calendar.prune_on(2.9), project.count("sentbatch")) == (
            ["short", "none", "long"],
            2,
        )
        assert (calendar.prune_on(3.1), project.count("sentbatch")) == (["none", "long"], 1)
        assert (calendar.prune_on(30.1), project.count("sentbatch")) == (["long"], 0)

    @needs_row_locks
    @pytest.mark.parametrize("table", ["requests", "events"])
    @pytest.mark.parametrize("is_changed", [False, True])
    def test_a_locked_row_is_pruned_later(self, project, calendar, beside, table, is_changed):
        add_tenant(project, "t", 90 if is_changed else 3, events=5)
        add_tenant(project, "other", 3)
        calendar.prune_on(4 if is_changed else 0)
        project.staff().set_plan(history_days=3)
        # InnoDB scans a small table, and then waits for any locked row in it.
        project.store.add_attempts([attempt(project.store, f"m{n}") for n in range(200)])
        db = project.store.db
        with db.atomic():
            db.lock_rows(table, db.column(f"SELECT MIN(id) FROM @{table}"))
            assert set(beside(lambda: calendar.prune_on(4)).result(20)) == {"t"}
        assert (calendar.prune_on(5.1), project.count("sentbatch")) == ([], 200)

    @pytest.mark.parametrize("seed", first_and_variants(*range(3)))
    def test_plans_change_at_random(self, project, calendar, seed):
        luck, days, kept = random.Random(seed), dict.fromkeys("abcd"), []
        for tenant in days:
            project.add_endpoint(tenant, enabled=False)
        for day in range(0, 120, 2):
            calendar.days = day
            tenant = luck.choice([*days])
            project.publish(1, 2, 3, 4, tenant=tenant)
            kept += [(tenant, day)] * 4
            if luck.random() < 0.4:
                days[tenant := luck.choice([*days])] = luck.choice([None, 3, 9, 45, 61])
                project.staff(tenant).set_plan(history_days=days[tenant])
            kept = [(name, born) for name, born in kept if day + 0.5 - born < (days[name] or 30)]
            assert calendar.prune_on(day + 0.5) == [name for name, _ in kept]

    def test_with_no_plans_nothing_is_stored_for_them(self, project, calendar):
        add_tenant(project, "t", None)
        assert calendar.prune_on(31) == []
        walks = project.count("publishkey", "pruned_through IS NOT NULL")
        assert (project.count("tenant"), walks) == (0, 0)

    def test_the_audit_log_follows_its_own_setting(self, project, calendar):
        calendar.follow_settings(audit_days=100)
        project.staff().set_plan(history_days=3)
        calendar.prune_on(99.9)
        project.staff().suspend("Unpaid.")
        assert [entry.action for entry in project.staff().audit()] == ["suspend", "set_plan"]
        calendar.prune_on(100.1)
        assert [entry.action for entry in project.staff().audit()] == ["suspend"]
