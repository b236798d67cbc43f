import json

import pytest
from celery import chain, chord, group
from celery.exceptions import ChordError, TaskRevokedError


class TestResults:
    @pytest.fixture
    def app(self, make_app, redis):
        app = make_app(result_backend=redis.url)
        app.ran = []

        @app.task(name="step", shared=False)
        def step(*args):
            return args

        @app.task(name="errback", shared=False)
        def errback(request, error, traceback):
            app.ran.append(error)

        app.step, app.errback = step, errback
        return app

    def test_get_ends_unless_told_not_to_mark(self, app):
        marked, unmarked = app.step.delay(), app.step.delay()
        ignored = app.step.apply_async(ignore_result=True)
        app.control.delete_task(unmarked.id, mark=False)
        assert app.control.delete_by_name(app.step) == 2
        with pytest.raises(TaskRevokedError):
            marked.get(timeout=10)
        assert app.AsyncResult(ignored.id).state == unmarked.state == "PENDING"

    @pytest.mark.parametrize(
        "shape",
        [
            lambda s: chain(s(), s(), s()),
            lambda s: chain(s().set(ignore_result=True), s()),
            lambda s: chain(s(), group(s(), s())),
            lambda s: chain(s(), group(s(), s()), s(), s()),
            lambda s: chord([s(), s()], s()),
            lambda s: chord([s() | s(), s()], s()),
            lambda s: chain(chord([s(), s()], s()), s(), s()),
            lambda s: chord([s(), s()], s() | s()),
            lambda s: chord([chord([s(), s()], s()), s()], s()),
        ],
    )
    def test_get_on_a_canvas_ends(self, app, shape):
        result = shape(app.step.s).delay()
        assert app.control.delete_by_name("step")
        for last in getattr(result, "results", [result]):
            assert last.state in ("REVOKED", "FAILURE")
        with pytest.raises((TaskRevokedError, ChordError)):
            result.get(timeout=10)

    def test_a_protocol_1_chain_ends(self, app):
        app.conf.task_protocol = 1
        result = chain(app.step.s(), app.step.s(), app.step.s()).delay()
        assert app.control.delete_by_name("step") == 1
        assert result.state == result.parent.state == "REVOKED"

    def test_no_errback_runs_in_the_deleting_process(self, app):
        app.step.s().on_error(app.errback.s()).delay()
        chord([app.step.s(), app.step.s()], app.step.s().on_error(app.errback.s())).delay()
        body = group(app.step.s(), app.step.s())
        body.link_error(app.errback.s())
        chord([app.step.s(), app.step.s()], body).delay()
        assert app.control.delete_by_name("step") == 5
        assert app.ran == []

    def test_a_restore_leaves_a_failed_chord_failed(self, app, tmp_path):
        result = chord([app.step.s(), app.step.s()], app.step.s() | app.step.s()).delay()
        app.control.delete_by_name("step", save=tmp_path / "saved")
        assert app.control.restore_tasks(tmp_path / "saved").count == 2
        assert app.AsyncResult(result.id).state in ("REVOKED", "FAILURE")

    @pytest.mark.parametrize("extended", [False, True])
    def test_marking_at_once_stores_what_celery_would(self, app, redis, extended):
        app.conf.result_extended = extended
        plain, chained, done = (
            app.step.delay(),
            chain(app.step.s(), app.step.s())(),
            app.step.delay(),
        )
        app.backend.mark_as_done(done.id, 1)
        redis.client.config_resetstat()
        app.control.delete_by_name("step")
        assert redis.client.info("commandstats")["cmdstat_eval"]["failed_calls"] == 0
        keys = [app.backend.get_key_for_task(result.id) for result in (plain, chained.parent)]
        bulk_marked, celery_marked = (json.loads(redis.client.get(key)) for key in keys)
        assert bulk_marked | {"task_id": 0, "date_done": 0} == celery_marked | {
            "task_id": 0,
            "date_done": 0,
        }
        assert (bulk_marked["task_id"], done.state) == (plain.id, "SUCCESS")
        assert redis.client.ttl(keys[0]) > 86_000
