"""What each operation of `hub.store.store.Store` does."""

import json
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import pytest

from celery_webhook_batch.base.entries import DeliveryRef
from celery_webhook_batch.base.paging import PAGE
from celery_webhook_batch.buffer.window import DeliveryResult
from celery_webhook_batch.hub.erasure import event_erasure
from celery_webhook_batch.hub.jobs import advancing
from celery_webhook_batch.hub.records import (
    AttemptRecord,
    Erasure,
    Job,
    Notice,
    RequestRecord,
    Sync,
    Tombstone,
)

from .polling_suite import Poller
from .support import (
    add_endpoint,
    behind_an_open_call,
    needs_row_locks,
    overwrite,
    publish,
)

DAY = timedelta(days=1)


def result_of(endpoint, event_id, state="delivered", generation=0):
    return DeliveryResult(endpoint.app_id, DeliveryRef(event_id, generation), state)


def waiting(store, endpoint, most=10_000):
    return store.waiting({endpoint.app_id: most})[endpoint.app_id]


def revise(store, endpoint, **fields):
    overwrite(store, endpoint.app_id, **fields)


def places(store, event_ids):
    with store.atomic():
        found = store.lock_events(event_ids)
    return [found[event_id] for event_id in event_ids]


def attempt(store, webhook_id, positions=(), app_id="acme", body="{}", **fields):
    request = RequestRecord(webhook_id, app_id, body, max(len(positions), 1), list(positions))
    return AttemptRecord(request, store.now(), False, 500, "", "HTTP 500", 0.1, "no")._replace(
        **fields
    )


class TestStoredEndpoints:
    def test_every_field_comes_back_as_it_went_in(self, hub, store):
        client = {"token_url": "https://id.example/", "client_id": "a", "client_secret": "é"}
        added = add_endpoint(hub, "tenant é", oauth2=client, headers={"X": "1"}, rate_limit="5/s")
        now = store.now()
        changes = {
            "told_at": [1.5],
            "gone_at": now,
            "failing_since": now,
            "success_statuses": [409],
        }
        assert store.endpoints([added.app_id]) == [added]
        overwrite(store, added.app_id, **changes)
        assert store.endpoints([added.app_id]) == [replace(added, **changes)]

    def test_tenants_and_ids_are_compared_exactly(self, hub, store):
        mine, *_ = (add_endpoint(hub, tenant) for tenant in ("acme", "ACME", "acme ", "acmé"))
        assert store.endpoints_of("acme") == [mine]
        assert [subscriber.app_id for subscriber in store.subscribers("acme")] == [mine.app_id]
        assert store.endpoints([mine.app_id.upper(), "none"]) == []
        [event_id] = publish(hub, 1, tenant="acme")
        assert (store.events([event_id.upper()]), store.purge(mine.app_id.upper())) == ([], 0)

    def test_no_two_endpoints_have_one_creation_digest(self, hub, store):
        first = add_endpoint(hub, creation_digest="d")
        with pytest.raises(store.errors, match="creation_digest"):
            add_endpoint(hub, creation_digest="d")
        assert store.endpoints_of("t") == [first]

    def test_selections(self, hub, store):
        idle, busy, failing, gone, paused = (add_endpoint(hub, name) for name in "abcde")
        for tenant in "bde":
            publish(hub, 1, tenant=tenant)
        then = store.now() - DAY
        revise(store, failing, failing_since=then)
        revise(store, gone, failing_since=then, gone_at=then)
        revise(store, paused, failing_since=then, paused_by="staff")
        for found, expected in [
            (store.app_ids("all"), [idle, busy, failing, gone, paused]),
            (store.app_ids("waiting"), [busy]),
            (store.app_ids("troubled"), [busy, failing, gone, paused]),
            (store.app_ids("drained"), [failing]),
            (store.failing_before(store.now()), [failing, gone]),
            (store.failing_before(then), []),
        ]:
            assert set(found) == {endpoint.app_id for endpoint in expected}

    def test_a_lock_keeps_two_changes_apart(self, hub, store, beside):
        def count_up():
            for _ in range(15):
                with store.atomic():
                    [old] = store.lock_endpoints([app_id], wait=True)
                    new = replace(old, max_events=old.max_events + 1)
                    store.update_endpoints([(old, new)])

        app_id = add_endpoint(hub, max_events=1).app_id
        for future in [beside(count_up), beside(count_up)]:
            future.result()
        assert store.endpoints([app_id])[0].max_events == 31


class TestStoredEvents:
    def test_each_endpoint_gets_its_first_waiting_rows_in_one_call(self, hub, store):
        many = [add_endpoint(hub) for _ in range(120)]
        off = add_endpoint(hub, enabled=False)
        ids = publish(hub, "é", 2, 3)
        store.save_results([result_of(endpoint, ids[0]) for endpoint in many[60:]])
        found = store.waiting({endpoint.app_id: 2 for endpoint in [*many, off]})
        rows = [
            [delivery.row.event_id for delivery in found[endpoint.app_id]]
            for endpoint in [*many, off]
        ]
        assert rows == [ids[:2]] * 60 + [ids[1:]] * 60 + [[]]
        [event] = store.events(ids[:1])
        assert found[many[0].app_id][0].size == len(event.body.encode())
        assert store.bodies([found[many[0].app_id][0].position]) == {ids[0]: event.body}
        assert store.states(ids[0])[off.app_id] == "not_sent"
        tallies = store.tallies([endpoint.app_id for endpoint in [*many, off]])
        assert [tallies[endpoint.app_id].waiting for endpoint in many] == [3] * 60 + [2] * 60
        assert tallies[many[0].app_id].waiting_since == event.created_at
        assert off.app_id not in tallies

    def test_a_fate_touches_only_its_event_at_its_endpoint(self, hub, store):
        first, second = add_endpoint(hub), add_endpoint(hub)
        a, b = publish(hub, 1, 2)
        store.save_results(
            [
                result_of(first, a),
                result_of(second, b, "set_aside"),
                result_of(first, "evt_unknown"),
            ]
        )
        assert store.states(a) == {first.app_id: "delivered", second.app_id: "waiting"}
        assert store.states(b) == {first.app_id: "waiting", second.app_id: "set_aside"}

    def test_late_news_undoes_neither_a_delivery_nor_a_wish_to_send_again(self, hub, store):
        endpoint = add_endpoint(hub)
        a, b = publish(hub, 1, 2)
        results = [result_of(endpoint, a), result_of(endpoint, b, "set_aside")]
        store.save_results(results)
        store.save_results([result_of(endpoint, a, "set_aside")])
        assert store.states(a) == {endpoint.app_id: "delivered"}
        assert [store.send_again(endpoint.app_id, event_id) for event_id in (None, a, a)] == [
            1,
            1,
            0,
        ]
        store.save_results(results)
        found = [(delivery.row, delivery.is_replay) for delivery in waiting(store, endpoint)]
        assert found == [(DeliveryRef(a, 1), False), (DeliveryRef(b, 1), True)]

    def test_a_rollback_takes_the_events_the_key_and_the_callbacks(self, hub, store):
        endpoint, called = add_endpoint(hub), []
        with suppress(ZeroDivisionError), store.atomic():
            publish(hub, 1, key="k")
            store.after_commit(lambda: called.append("rolled back"))
            raise ZeroDivisionError

        def note(items, is_early):
            called.append(items)

        with store.atomic():
            ids = publish(hub, 2, key="k")
            store.after_commit_gathered(note, "a")
            store.after_commit_gathered(note, "b")
            assert (publish(hub, 3, key="k"), called) == (ids, [])
        assert ([delivery.row.event_id for delivery in waiting(store, endpoint)], called) == (
            ids,
            [{*"ab"}],
        )

    @pytest.mark.parametrize("first_commits", [True, False])
    def test_callers_with_one_key_neither_deadlock_nor_double(
        self, hub, store, beside, first_commits
    ):
        def call(key):
            with store.atomic():
                return publish(hub, 1, key=key)

        endpoint = add_endpoint(hub)
        for key in range(1, 5):
            others = behind_an_open_call(
                store, beside, lambda key=key: call(key), first_commits=first_commits
            )
            assert len({future.result()[0] for future in others}) == 1
        assert len(waiting(store, endpoint)) == 4

    @pytest.mark.thorough
    def test_more_than_a_statement_holds_is_stored_whole(self, hub, store):
        endpoint = add_endpoint(hub)
        # Each character of this takes two bytes as JSON, and four in a statement.
        largest = '"\\' * (hub.settings.max_event_bytes // 4 - 100)
        values = [largest, "😀" * 2_000_000, *(f"{n} {'é' * 8500}" for n in range(500))]
        publish(hub, *values)
        bodies = [event.body for event in store.events_in_state(endpoint.app_id, "waiting")]
        assert [json.loads(body)["data"] for body in bodies] == values
        store.add_attempts([attempt(store, f"m{n}", [n], body=bodies[n]) for n in range(502)])
        assert [request.body for request in store.requests_with(range(502))] == bodies

    def test_a_replay_takes_every_page_of_one_endpoints_dead_letters(self, hub, store):
        replayed, other = add_endpoint(hub), add_endpoint(hub)
        publish(hub, *range(PAGE + 1))
        store.db.run("UPDATE @deliveries SET state = 'set_aside'")
        assert (store.send_again(replayed.app_id), store.send_again(replayed.app_id)) == (
            PAGE + 1,
            0,
        )
        counts = store.tallies([replayed.app_id, other.app_id])
        assert counts[replayed.app_id][:2] == counts[other.app_id][1::-1] == (PAGE + 1, 0)

    def test_deleting(self, hub, store):
        first, second = add_endpoint(hub), add_endpoint(hub)
        a, b, c = publish(hub, 1, 2, 3)
        store.save_results([result_of(first, a), result_of(second, a), result_of(first, b)])
        store.delete_delivered([a, b])
        assert store.delete_events(places(store, [c])) == {first.app_id, second.app_id}
        assert [event.event_id for event in store.events([a, b, c])] == [b]
        assert (store.states(a), store.states(c)) == ({}, {})


class TestStoredHistory:
    def test_a_request_is_stored_once_and_can_be_replaced(self, store):
        first, second = attempt(store, "m1", [2, 1, 2], "a\0/b"), attempt(store, "m2", [1])
        store.add_attempts([first, second, first])
        store.add_attempts([first._replace(delivered=True)])
        assert list(store.requests_with([1])) == [first.request, second.request]
        rest = first.request._replace(body="[]", event_count=2, positions=[2, 2])
        store.replace_requests([rest, second.request._replace(event_count=0)], [1])
        assert [list(store.requests_with([place])) for place in (2, 1)] == [[rest], []]

    def test_an_event_stays_as_long_as_a_request_that_carried_it(self, hub, store):
        endpoint, later = add_endpoint(hub), store.now() + DAY
        ids = publish(hub, 1, 2)
        store.save_results([result_of(endpoint, event_id) for event_id in ids])
        store.add_attempts([attempt(store, "m", places(store, ids[1:]))])
        store.prune_events(later, later)
        store.delete_delivered(ids)
        assert [event.event_id for event in store.events(ids)] == ids[1:]


class TestStoredNotices:
    def test_one_is_taken_once_until_its_time_has_come_again(self, store):
        store.add_notices([Notice("a", "failing", "x@a.example", "é"), Notice("b", "disabled", "")])
        now = store.now()
        first, second, none = (store.take_notice(now, now + DAY) for _ in range(3))
        assert (first[:5], second.app_id, none) == (
            ("a", "failing", "x@a.example", "é", 0),
            "b",
            None,
        )
        assert (store.has_notices(now), store.has_notices(now + DAY)) == (False, True)
        assert store.notices_of("a") == [first]
        store.finish_notice(first, again_at=now)
        store.finish_notice(second, again_at=None)
        assert store.take_notice(now, now + 2 * DAY) == first._replace(tries=1)
        assert not store.has_notices(now + DAY)


@needs_row_locks
class TestLockedRows:
    def test_a_poller_gets_an_event_that_commits_after_a_later_one(self, hub, store, beside):
        poller = Poller(hub)
        with store.atomic():
            publish(hub, "late")
            assert beside(lambda: [publish(hub, "early"), poller.drain()][1]).result(20) == [
                "early"
            ]
        assert poller.drain() == ["late"]

    def test_nothing_that_a_worker_does_waits_for_an_open_erasure(self, hub, store, beside):
        def work():
            left = store.save_results(
                [result_of(endpoint, event_id) for event_id in (erased, other)]
            )
            with store.atomic():
                held, locked = store.hold_events([erased, other, "evt_gone"])
            requests = store.add_attempts([attempt(store, "m"), attempt(store, "n")])
            recovered = advancing.advance(hub, job)
            pruned = [store.prune_requests(now + DAY), store.prune_events(now + DAY, now + DAY)]
            return left, list(held), locked, requests, recovered, pruned

        endpoint = add_endpoint(hub)
        erased, other, aside = publish(hub, 1, 2, 3)
        store.save_results([result_of(endpoint, aside, "set_aside")])
        store.add_attempts([attempt(store, "m", places(store, [erased]))])
        now = store.now()
        [last] = places(store, [aside])
        job = store.add_job(Job(endpoint.app_id, "recover", now - DAY, now, now, last=last))
        with store.atomic():
            event_erasure.erase(hub, [erased, aside])
            found = beside(work).result(20)
        assert found == (
            [result_of(endpoint, erased)],
            [other],
            {erased},
            {"m"},
            None,
            [True, True],
        )

    def test_pruning_leaves_an_event_that_is_being_sent_again(self, hub, store, beside):
        endpoint, [event_id], later = add_endpoint(hub), publish(hub, 1), store.now() + DAY
        store.save_results([result_of(endpoint, event_id)])
        with store.atomic():
            store.send_again(endpoint.app_id, event_id)
            beside(
                lambda: (store.delete_delivered([event_id]), store.prune_events(later, later))
            ).result(20)
        assert store.states(event_id) == {endpoint.app_id: "waiting"}

    def test_two_purges_at_once_leave_no_event(self, hub, store, beside):
        first, second, ids = add_endpoint(hub), add_endpoint(hub), publish(hub, 1)
        with store.atomic():
            store.purge(first.app_id)
            wait([other := beside(lambda: store.purge(second.app_id))], timeout=0.5)
        assert (other.result(20), store.events(ids)) == (1, [])

    def test_a_purge_and_an_erasure_of_one_request_do_not_deadlock(self, store, beside):
        store.add_attempts([attempt(store, "m", [1, 2])])
        with store.atomic():
            [request] = store.requests_with([1], lock=True)
            wait([purge := beside(lambda: store.purge("acme"))], timeout=0.5)
            store.replace_requests([request._replace(event_count=1)], [1])
        assert (purge.result(20), store.past_requests(["m"])) == (0, [])


class TestStoredChores:
    def test_syncs_and_erasures_last_until_they_are_deleted(self, store):
        due = store.add_sync(Sync("a", store.now()))
        store.add_sync(Sync("b", store.now() + DAY))
        erasure = store.add_erasure(Erasure(["e"], {"a\0": ["m"]}, store.now(), {"a\0": ["d"]}, 7))
        assert (store.due_syncs(9), store.erasures(9)) == ([due], [erasure])
        store.delete_sync(due)
        store.delete_erasure(erasure)
        assert (store.due_syncs(9), store.erasures(9)) == ([], [])

    def test_a_tombstone_is_open_until_it_is_closed(self, store):
        mark = store.add_tombstone(Tombstone(["a\0", ""], "print", store.now() + DAY))
        assert store.tombstones(store.now()) == [mark]
        store.close_tombstone(mark.id, store.now())
        assert (store.tombstones(store.now()), len(store.tombstones(store.now() - DAY))) == ([], 1)
        assert (store.prune_keys(store.now()), store.tombstones(store.now() - DAY)) == (True, [])

    def test_only_one_caller_with_a_key_is_first(self, store, beside):
        calls = [beside(lambda: store.is_first("key")) for _ in range(4)]
        assert sorted(call.result() for call in calls) == [False, False, False, True]

    def test_turns_are_counted_by_key(self, store):
        assert [store.count_action(key, 2, 60) for key in "aaab"] == [True, True, False, True]

    def test_pruning_spares_what_is_owed(self, hub, store):
        endpoint = add_endpoint(hub)
        ids, later = publish(hub, 1, 2, 3, key="k"), store.now() + DAY
        store.save_results([result_of(endpoint, ids[0]), result_of(endpoint, ids[1], "set_aside")])
        store.add_attempts([attempt(store, "m", positions := places(store, ids))])
        assert not store.prune_events(store.now() - DAY, later)
        for prune in (
            store.prune_requests,
            lambda at: store.prune_events(at, later),
            store.prune_keys,
        ):
            assert (prune(later), prune(later)) == (True, False)
        assert {event.event_id for event in store.events(ids)} == set(ids[1:])
        assert (list(store.requests_with(positions)), publish(hub, 4, key="k") == ids[:1]) == (
            [],
            False,
        )

    def test_a_purge_spares_what_other_endpoints_have(self, hub, store):
        purged = add_endpoint(hub)
        [unshared] = publish(hub, 1)
        other = add_endpoint(hub)
        [shared] = publish(hub, 2)
        store.add_attempts(
            [
                attempt(store, endpoint.app_id, places(store, [shared]), endpoint.app_id)
                for endpoint in (purged, other)
            ]
        )
        store.delete_endpoint(purged.app_id)
        assert [store.holds_more_than(purged.app_id, count) for count in (1, 2)] == [True, False]
        assert store.purge(purged.app_id) == 2
        assert (store.events([unshared]), store.states(shared)) == ([], {other.app_id: "waiting"})
        assert [request.app_id for request in store.requests_with(places(store, [shared]))] == [
            other.app_id
        ]
        assert store.endpoints_of("t") == [other]
