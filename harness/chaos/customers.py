"""The fault run's customers, who keep changing the same endpoints from two processes."""

import os
import random
import time
from collections.abc import Mapping
from datetime import datetime, timedelta, timezone
from itertools import count
from pathlib import Path

from celery_webhook_batch import WrongState

from . import journal
from .application import FAILURES, Application, RolledBack
from .journal import Call
from .tenants import ENDPOINTS, LEAVING, RESTLESS, STOCK

#: Each action with the path of an endpoint or the name of a tenant, and its share of the calls. An
#: action that ends a stop is the more frequent, so that events flow for most of the time.
_ACTIONS = {
    **{
        (action, path): share
        for path in ("/switched", "/latest")
        for action, share in {"disable": 2, "catch_up": 5, "pause": 1, "resume": 4}.items()
    },
    ("change_url", "/switched"): 2,
    ("change_format", "/switched"): 2,
    ("change_limits", "/switched"): 2,
    ("disable", "/dismissing"): 2,
    ("enable", "/dismissing"): 4,
    ("recover", "/dismissing"): 2,
    ("dismiss_missed", "/dismissing"): 1,
    ("dismiss_waiting", "/dismissing"): 1,
    ("change_types", "/backfilled"): 3,
    ("backfill", "/backfilled"): 3,
    **{
        (action, tenant): share
        for tenant in (RESTLESS, STOCK)
        for action, share in {"suspend": 1, "unsuspend": 4, "set_plan": 1}.items()
    },
    ("erase_tenant", LEAVING): 1,
}
_SECONDS_BETWEEN_CALLS = 0.25
_LONG_AGO = datetime(2000, 1, 1, tzinfo=timezone.utc)


class Customer:
    """Makes random calls, half of them in a transaction of the application's, and notes each."""

    def __init__(
        self,
        number: int,
        seed: int,
        database_url: str,
        app_ids: Mapping[str, str],
        receiver: tuple[str, str],
    ) -> None:
        """`app_ids` is by path. `receiver` is the receiver's URL and its secret."""
        self._number, self._app_ids = number, app_ids
        self._url, self._secret = receiver
        self._rng = random.Random(f"{seed}-{number}-{os.getpid()}")
        self._application = Application(database_url if number else None)

    def run(self, journal_path: str, clock: str) -> None:
        """Make calls for as long as the file `clock` exists."""
        self._journal, contrib = Path(journal_path), self._application.contrib
        contrib.TenantWebhooks.limits["recoveries"] = (10**6, 1)
        self._application.allow_interruptions()
        names = (f"{os.getpid()}-{number}" for number in count())
        while Path(clock).exists():
            [(action, subject)] = self._rng.choices(list(_ACTIONS), _ACTIONS.values())
            tenant, path = (ENDPOINTS[subject][0], subject) if subject[0] == "/" else (subject, "")
            self._make(Call(next(names), self._number, tenant, path, action, time.time()))
            time.sleep(self._rng.expovariate(1 / _SECONDS_BETWEEN_CALLS))

    def _make(self, call: Call) -> None:
        journal.note(self._journal, call)
        try:
            with self._application.request(), self._application.contrib.acting_as(call.name):
                if call.action == "erase_tenant":
                    self._erase_and_sign_up_again(call)
                elif self._rng.random() < 0.5:
                    self._act(call)
                else:
                    with self._application.transaction(read_committed=True):
                        self._act(call)
                        time.sleep(self._rng.choice([0, 0, 0.1]))
                        if self._rng.random() < 0.2:
                            raise RolledBack
            call.outcome = "done"
        except RolledBack:
            call.outcome = "rolled back"
        except WrongState:
            call.outcome = "refused"
        except FAILURES as error:
            call.error = repr(error)[:200]
        call.ended = time.time()
        journal.note(self._journal, call)

    def _act(self, call: Call) -> None:
        webhooks_of, choose = self._application.contrib.TenantWebhooks, self._rng.choice
        customer, staff = webhooks_of(call.tenant), webhooks_of(call.tenant, staff=True)
        app_id, lately = (
            self._app_ids.get(call.path),
            datetime.now(timezone.utc) - timedelta(minutes=1),
        )

        def update(**fields: object) -> None:
            staff.update(app_id, description=call.name, **fields)  # So that it is always a change.

        match call.action:
            case "disable" | "enable" | "pause" | "resume":
                getattr(customer, call.action)(app_id)
            case "catch_up":
                customer.enable(app_id, catch_up=True)
            case "recover" | "backfill":
                getattr(customer, call.action)(app_id, lately)
            case "dismiss_missed" | "dismiss_waiting":
                customer.dismiss_all(app_id, waiting=call.action == "dismiss_waiting")
            case "change_url":
                update(url=f"{self._url}{call.path}?{call.name}")
            case "change_format":
                update(format=choose(["standard", "cloudevents", "stamped"]), envelope=True)
            case "change_limits":
                update(
                    max_events=choose([None, 20, 200]),
                    concurrency=choose([None, 3]),
                    rate_limit=choose([None, "50/s"]),
                )
            case "change_types":
                update(event_types=choose([[], ["a"], ["b"]]))
            case "suspend":
                staff.suspend(call.name)
            case "unsuspend":
                staff.unsuspend()
            case "set_plan":
                staff.set_plan(rate_limit=choose([None, "80/s"]), history_days=choose([None, 3]))

    def _erase_and_sign_up_again(self, call: Call) -> None:
        """Erase the tenant, and give a new tenant of the same name an endpoint with a new URL."""
        contrib, transaction = self._application.contrib, self._application.transaction
        progress = f"SELECT sent FROM progress WHERE stream = '{call.tenant}' ORDER BY producer"
        with transaction(read_committed=True) as (select, _, _):
            call.sent_before = [sent for (sent,) in select(progress)]
            journal.note(self._journal, call)
            self._application.history.erase_tenant(call.tenant)
            endpoint = contrib.TenantWebhooks(call.tenant, staff=True).create(
                url=f"{self._url}/leaving?{call.name}", secret=self._secret, set_aside_after=None
            )
            call.app_id = endpoint.app_id
            journal.note(self._journal, call)
        with transaction(read_committed=True) as (select, _, _):
            call.sent_after = [sent for (sent,) in select(progress)]


def end_all_stops(app_ids: Mapping[str, str]) -> None:
    """Let every endpoint send again, and ask for the events that it has not been given."""
    from celery_webhook_batch.contrib.sqlalchemy import TenantWebhooks

    webhooks = {tenant: TenantWebhooks(tenant, staff=True) for tenant in (RESTLESS, STOCK)}
    for staff in webhooks.values():
        if staff.standing().suspended_at:
            staff.unsuspend()
        for endpoint in staff.endpoints():
            # A needless catch-up would hide a missed event that an earlier one had left behind.
            if not endpoint.enabled:
                staff.enable(endpoint.app_id, catch_up=True)
            if endpoint.paused_by:
                staff.resume(endpoint.app_id)
    restless = webhooks[RESTLESS]
    restless.recover(app_ids["/dismissing"], _LONG_AGO)
    restless.update(app_ids["/backfilled"], event_types=[])
    restless.backfill(app_ids["/backfilled"], _LONG_AGO)
