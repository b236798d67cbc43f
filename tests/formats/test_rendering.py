"""Tests of an application's own format: repeats, changes of format, and code that fails."""

import json
import time
from itertools import count

import pytest

from celery_webhook_batch import (
    ConfigurationError,
    Format,
    buffer_event,
    buffer_events,
    flush_app,
    operations,
    signals,
)
from celery_webhook_batch.operations.doctor import diagnose
from harness.processes import wait_until


class Project:
    """An application whose `render` never returns the same value twice, and fails for `broken`."""

    def __init__(self, site):
        self.site, self.broken, self._calls = site, set(), count()

    def render(self, event, endpoint):
        if event in self.broken:
            raise KeyError("a secret")
        return {"n": event, "call": next(self._calls)}

    def sign(self, request):
        return {"X-Old": str(request.secrets)}

    def configure(self, name="own", known=("own", "old"), **endpoint):
        endpoints = {"acme": self.site.receiver.endpoint(format=name, **endpoint)}
        app = self.site.configure(endpoints=endpoints, retry_base=0.001, retry_max=0.001).app()
        all_formats = {
            "own": Format(self.render, batch=True),
            "old": Format(self.render, self.sign),
        }
        app.conf.webhook_batch_formats = {key: all_formats[key] for key in known}

    def arrived(self):
        bodies = [json.loads(request.body) for request in self.site.receiver.batches()]
        return [
            event["n"] for body in bodies for event in (body if isinstance(body, list) else [body])
        ]

    def flush_until(self, condition):
        wait_until(lambda: flush_app("acme") or condition())


@pytest.fixture
def project(site):
    return Project(site)


def test_a_repeat_a_replay_and_a_resend_have_the_same_bytes(site, project, listen):
    project.configure()
    delivered, requests = listen(signals.batch_delivered), site.receiver.requests
    site.receiver.fail(504)
    buffer_events("acme", [1, 2])
    project.flush_until(lambda: len(requests) > 1)
    operations.skip("acme")
    site.receiver.succeed()
    operations.replay("acme")
    project.flush_until(lambda: delivered)
    operations.resend("acme", delivered[0]["webhook_id"], delivered[0]["body"])
    project.flush_until(lambda: len(delivered) == 2)
    assert {(request.webhook_id, request.body, request.verified) for request in requests} == {
        (requests[0].webhook_id, b'[{"n":1,"call":0},{"n":2,"call":1}]', True)
    }


@pytest.mark.parametrize(("status", "keeps_the_old"), [(503, False), (504, True)])
def test_what_waits_goes_in_a_new_format_unless_it_may_have_been_accepted(
    site, project, status, keeps_the_old
):
    site.receiver._verify = False
    project.configure("old")
    site.receiver.fail(status, times=1)
    buffer_events("acme", [1, 2])
    flush_app("acme")
    project.configure("own")
    project.flush_until(lambda: project.arrived() == [1, 2])
    first, again, *_ = site.receiver.requests
    is_the_same = [again.webhook_id == first.webhook_id, again.body == first.body]
    assert [*is_the_same, "x-old" in again.headers] == [keeps_the_old] * 3
    assert site.receiver.requests[-1].verified


def test_a_render_that_always_fails_keeps_all_in_order_and_blames_nobody(site, project, listen):
    project.configure(set_aside_after=0, retry_for=0)
    failed, project.broken = listen(signals.batch_failed), set(range(9))
    buffer_events("acme", range(9))
    for _ in range(5):
        project.flush_until(lambda: operations.status("acme").last_error)
    status = operations.status("acme")
    assert (status.events, status.attempts, status.dead_events, failed) == (9, 0, 0, [])
    assert "the render of the format 'own' raised KeyError at" in status.last_error
    assert "a secret" not in status.last_error
    problems = [
        finding.message for finding in diagnose(site.current, 0) if finding.level == "problem"
    ]
    assert any("'acme' wait: the render of the format 'own'" in problem for problem in problems)
    project.broken = set()
    project.flush_until(lambda: project.arrived() == list(range(9)))


@pytest.mark.parametrize("options", [{}, {"envelope": False}, {"max_events": 4, "concurrency": 3}])
def test_events_that_cannot_be_rendered_are_set_aside_and_can_be_replayed(
    site, project, listen, options
):
    project.configure(set_aside_after=0, **options)
    aside, project.broken = listen(signals.events_set_aside), {0, 7, 8, 15}
    for n in range(30):
        buffer_event("acme", n, ordering_key=n % 3)
    project.flush_until(lambda: len(project.arrived()) == 26 and len(aside) == 4)
    for key in range(3):
        expected = [n for n in range(key, 30, 3) if n not in project.broken]
        assert [n for n in project.arrived() if n % 3 == key] == expected
    assert {signal["reason"] for signal in aside} == {"unrendered"}
    assert "raised KeyError" in operations.status("acme").render_error
    assert any(
        "were set aside: the render" in finding.message for finding in diagnose(site.current, 0)
    )
    operations.replay("acme")
    project.flush_until(lambda: len(aside) == 8)
    project.broken = set()
    operations.replay("acme")
    project.flush_until(lambda: sorted(project.arrived()) == list(range(30)))


def test_an_unrenderable_event_is_given_time_and_can_be_skipped(project):
    project.configure()
    project.broken = {1}
    buffer_events("acme", range(3))
    for _ in range(3):
        project.flush_until(lambda: operations.status("acme").last_error)
    assert (project.arrived(), operations.status("acme").dead_events) == ([0], 0)
    assert operations.skip("acme").events == 1
    project.flush_until(lambda: project.arrived() == [0, 2])


def test_an_unrenderable_event_does_not_block_the_test_of_a_refused_one(site, project):
    project.configure(set_aside_after=0, envelope=False)
    project.broken = {1}
    site.receiver.respond = lambda request: 400 if b'"n":0' in request.body else 200
    buffer_events("acme", range(4))
    project.flush_until(lambda: project.arrived() == [2, 3])
    project.flush_until(lambda: operations.status("acme").dead_events == 2)


def test_a_request_in_a_format_that_was_removed_gives_way(site, project):
    site.receiver._verify = False
    project.configure("old")
    site.receiver.fail(504, times=1)
    buffer_events("acme", [1, 2])
    flush_app("acme")
    project.configure("own", known=["own"], set_aside_after=0)
    project.flush_until(lambda: project.arrived() == [2])
    project.configure("own")
    operations.replay("acme")
    project.flush_until(lambda: project.arrived() == [2, 1])
    assert site.receiver.requests[-1].body == site.receiver.requests[0].body


def test_a_rendered_batch_stays_within_max_bytes(site, project):
    project.configure(max_bytes=200)
    site.current.conf.task_always_eager = True
    buffer_events("acme", range(40))
    assert project.arrived() == list(range(40))
    assert 150 < max(len(request.body) for request in site.receiver.requests) <= 200


def test_a_slow_render_does_not_use_up_the_claim(site, project):
    render = project.render
    project.render = lambda *both: time.sleep(0.6) or render(*both)
    site.configure(claim_timeout=1.5, timeout=1)
    project.configure()
    site.current.conf.update(webhook_batch_claim_timeout=1.5, webhook_batch_timeout=1)
    states = []
    site.receiver.respond = lambda _: states.append(
        operations.status("acme", app=site.current).state
    )
    buffer_events("acme", range(4))
    flush_app("acme")
    assert (project.arrived(), states) == ([0, 1, 2, 3], ["sending"])


def test_a_test_event_says_so_whatever_the_render_leaves_out(site, project):
    project.render = lambda event, endpoint: {"to": endpoint.app_id, **endpoint.metadata}
    project.configure(metadata={"a": 1})
    assert operations.ping("acme").delivered
    assert json.loads(site.receiver.requests[0].body) == [{"to": "acme", "a": 1, "test": True}]


def test_renders_that_hang_hold_up_nobody_else_even_in_the_same_format(site):
    site.receiver._verify = False
    slow = [f"slow{n}" for n in range(20)]
    endpoints = {
        app_id: site.receiver.endpoint(f"/{app_id}", format="sleepy") for app_id in [*slow, "quick"]
    }
    site.configure(endpoints=endpoints, formats={"sleepy": "tests.support.formats.SLEEPY"}).app()
    site.worker("--concurrency", "1")
    for app_id in slow:
        buffer_event(app_id, {"sleep": 600})
    wait_until(lambda: all(status.state == "sending" for status in operations.statuses(slow)))
    buffer_event("quick", {})
    assert site.receiver.wait_for(1) == [{}]


def test_a_long_run_of_unrenderable_events_does_not_block_for_good(project):
    project.configure(set_aside_after=0)
    project.broken = set(range(120))
    buffer_events("acme", range(121))
    project.flush_until(lambda: project.arrived() == [120])


def test_a_repeat_keeps_its_bytes_when_its_format_gains_a_render(site, project):
    render, project.render = project.render, None
    project.configure()
    site.receiver.fail(504, times=1)
    buffer_event("acme", 1)
    flush_app("acme")
    project.render = render
    project.configure()
    project.flush_until(lambda: len(site.receiver.requests) == 2)
    assert len({(request.webhook_id, request.body) for request in site.receiver.requests}) == 1


def test_a_dead_letter_whose_format_is_gone_is_replayed_in_todays(site, project):
    project.configure("old")
    buffer_event("acme", 1)
    flush_app("acme")
    operations.skip("acme")
    project.configure("own", known=["own"])
    operations.replay("acme")
    project.flush_until(lambda: project.arrived() == [1])


def test_bytes_are_marked_as_a_test_or_are_only_a_ping(site, project):
    example = b'{"type": "order.paid"}'
    project.render = lambda *_: b' {"a": 1}'
    project.configure("old")
    operations.ping("acme", event=example)
    project.render = lambda *_: b"a=1"
    project.configure("old")
    operations.ping("acme")
    with pytest.raises(ConfigurationError, match="no JSON object"):
        operations.ping("acme", event=example)
    assert [request.body for request in site.receiver.requests] == [b'{"a":1,"test":true}', b"a=1"]
