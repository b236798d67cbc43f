"""The commands for tenants' plans, suspensions, audit logs and usage."""

import csv
import io
from datetime import date

from celery_webhook_batch.hub.tenants import audit

from .commands_suite import command  # noqa: F401

# ruff: noqa: F811

NAMES = ["=1+1", "@a", "+49 30", "-1", "007", "1" * 25, "1e5", "MARCH1", "2026-01-02", "TRUE"]
NAMES += ["Müller 株式", "'quoted", 'a,"b";=1+1', " padded ", "acme"]


def add_usage(store, tenant, day, delivered):
    counts = {"delivered": delivered, "bytes": 10 * delivered, "attempts": 1}
    store.db.add("usage", {"tenant": tenant, "day": (day - date(1970, 1, 1)).days, **counts})


class TestTenantCommands:
    def test_a_plan_keeps_the_limits_that_are_not_named(self, project, command):
        def set_plan(*options):
            plan = command("tenants", "set-plan", "t", *options, "--json")["plan"]
            return {name: limit for name, limit in plan.items() if limit is not None}

        set_plan("--most-endpoints", "0", "--event-types", "a.*,b", "--rate-limit", "5")
        assert set_plan("--kinds", "[]", "--rate-limit", "") == {
            "most_endpoints": 0,
            "event_types": ["a.*", "b"],
            "kinds": [],
        }
        shown = [" ".join(line.split()) for line in command("tenants", "show", "t").splitlines()]
        assert {"most_endpoints 0", "history_days 30 (default)", "kinds none"} < set(shown)
        assert "check the name" in shown[-1]
        assert set_plan("--history-days", "3", "--replace") == {"history_days": 3}
        assert "most_endpoints" in command(
            "tenants", "set-plan", "t", "--most-endpoints", "x", fails=True
        )
        assert "Name a limit" in command("tenants", "set-plan", "t", fails=True)
        assert project.staff().plan().history_days == 3

    def test_a_plan_keeps_a_type_that_has_left_the_catalogue(self, project, command):
        project.staff().set_plan(event_types=["a", "b"])
        project.configure(event_types=["a"])
        plan = command("tenants", "set-plan", "t", "--most-endpoints", "1", "--json")["plan"]
        assert (plan["most_endpoints"], plan["event_types"]) == (1, ["a", "b"])

    def test_suspending(self, project, command):
        assert "UTC: Unpaid" in command("tenants", "suspend", "t", "--reason", "Unpaid")
        assert project.customer().standing().suspension_reason == "Unpaid"
        assert command("tenants", "unsuspend", "t", "--json")["suspended_at"] is None
        assert "is not suspended" in command("tenants", "unsuspend", "t", fails=True)

    def test_the_audit_log_is_paged_and_stays_text(self, project, command):
        audit.record_each(project.hub, "erase", [("t", {"events": n}) for n in range(1001)])
        with audit.acting_as("\x1b[2Jerika"):
            audit.record(project.hub, "t", "update", {"description": ("a", "\x9b2J\u202e\n")})
        assert len(command("tenants", "audit", "t", "--json")) == 1002
        _, first, second, more = command("tenants", "audit", "t", "-n", "2").splitlines()
        assert first.isprintable()
        assert 'description: "a" -> ' in first
        assert second.endswith("events: 1000")
        [third] = command("tenants", "audit", "t", "--before", more.split()[4], "-n", "1", "--json")
        assert third["changes"] == {"events": [None, 999]}
        assert "no entry" in command("tenants", "audit", "u")

    def test_usage_covers_whole_days(self, store, command):
        for tenant, day in [("a", 1), ("a", 2), ("b", 2), ("b", 3)]:
            add_usage(store, tenant, date(2026, 1, day), 1000 * day)
        period = "usage", "--since", "2026-01-02", "--until", "2026-01-02"
        assert command(*period, "--tenant", "b", "--json") == [
            {"tenant": "b", "day": "2026-01-02", "delivered": 2000, "bytes": 20000, "attempts": 1}
        ]
        assert command(*period).endswith("In all, 4,000 delivered for 2 tenants.\n")
        assert "No usage" in command(*period, "--tenant", "c")
        assert "must be a time" in command("usage", "--since", "soon", fails=True)

    def test_in_csv_a_name_stays_text_and_can_be_recovered(self, store, command):
        for name in NAMES:
            add_usage(store, name, date(2026, 1, 2), 5)
        printed = command("usage", "--since", "2026-01-01", "--csv")
        assert printed.startswith("\ufefftenant,day,delivered,bytes,attempts\n")
        rows = list(csv.DictReader(io.StringIO(printed[1:])))
        assert [row["tenant"] for row in rows] == [f"'{name}" for name in sorted(NAMES)]
        assert {tuple(row.values())[1:] for row in rows} == {("2026-01-02", "5", "50", "1")}
        assert all(line.startswith("\"'") for line in printed.splitlines()[1:])

    def test_marking_an_endpoint_as_staffs(self, project, command):
        added = command("endpoints", "add", "t", "https://a.example", "--staff-owned", "--json")
        assert command("endpoints", "list").splitlines()[1].split()[2] == "staff"
        change = "endpoints", "change", added["app_id"], "--json"
        assert command(*change, "description=Ours")["staff_owned"] is True
        assert command(*change, "--no-staff-owned")["staff_owned"] is False
        assert "OWNER" not in command("endpoints", "list")

    def test_a_link_is_for_a_person_and_is_recorded(self, project, command, monkeypatch):
        grants = []
        monkeypatch.setattr(project.hub, "link", lambda grant: grants.append(grant) or "hunter2")
        command("portal-link", "t", "--for", "max", "--event-types", "a.*,b", "--actor", "erika")
        assert (grants[0].actor, list(grants[0].event_types)) == ("max", ["a.*", "b"])
        [entry] = project.staff().audit()
        assert (entry.actor, entry.action) == ("erika", "portal_link")
        assert entry.changes == {"read_only": (None, True), "event_types": (None, ["a.*", "b"])}

    def test_the_status_of_an_endpoint_respects_the_tenant(self, project, command):
        app_id = project.add_endpoint()
        assert app_id in command("status", app_id, "--tenant", "t")
        assert "'u' has no endpoint" in command("status", app_id, "--tenant", "u", fails=True)
