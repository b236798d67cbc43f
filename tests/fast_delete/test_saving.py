import resource
import signal
from contextlib import suppress

import pytest

from celery_webhook_batch import FastDeleteError
from tests.support.queues import contents, fill


class TestSaving:
    @pytest.fixture
    def path(self, tmp_path):
        return tmp_path / "tasks.jsonl"

    def test_restore_puts_back_the_same_bytes_in_order_once(self, make_app, redis, path):
        app = make_app(result_backend=redis.url)
        fill(app, 500)
        result = app.send_task("spam", priority=9)
        before = contents(redis)
        assert app.control.delete_by_name("spam", save=path) == 251
        assert path.stat().st_mode & 0o777 == 0o600
        assert app.control.restore_tasks(path).count == 251
        assert contents(redis) == before[1::2] + before[::2]
        assert redis.client.llen("celery\x06\x169") == 1
        assert result.state == "PENDING"
        assert app.control.restore_tasks(path).count == 0

    def test_a_task_that_a_worker_took_after_it_was_saved_is_not_restored(self, app, redis, path):
        fill(app, 3, every=1)

        def take_one(task):
            return task.args != (0,) or redis.client.rpop("celery")

        assert app.control.delete_by_name("spam", where=take_one, save=path) == 2
        app.control.restore_tasks(path)
        assert [task.args for task in app.control.find_tasks()] == [(2,), (1,)]

    @pytest.mark.parametrize("fault", ["reset", "lose-reply"])
    def test_a_delete_that_died_in_mid_call_restores_each_task_once(
        self, app, make_app, redis, relay, path, fault
    ):
        fill(app, 20)
        app.control.delete_by_name("spam", where=lambda task: task.args == (0,))
        before = contents(redis)
        relay.fault = lambda chunk: fault if b"fast-delete.receipt" in chunk else None
        with pytest.raises(FastDeleteError, match="Up to 9 more may be gone"):
            make_app(broker_url=relay.url).control.delete_by_name("spam", save=path)
        app.control.restore_tasks(path)
        assert sorted(contents(redis)) == sorted(before)

    def test_the_same_tasks_can_be_saved_and_restored_again(self, app, tmp_path):
        fill(app, 5, every=1)
        for name in ("first", "second"):
            assert app.control.delete_by_name("spam", save=tmp_path / name) == 5
            assert app.control.restore_tasks(tmp_path / name).count == 5

    def test_part_of_a_file_and_then_all_of_it_restore_each_task_once(self, app, redis, path):
        fill(app, 150, every=1)
        before = contents(redis)
        app.control.delete_by_name("spam", save=path)
        part = path.with_name("part")
        part.write_bytes(b"".join(path.read_bytes().splitlines(True)[:60]))
        reports = [app.control.restore_tasks(file) for file in (part, path)]
        assert [report.cut_short for report in reports] == [True, False]
        assert sorted(contents(redis)) == sorted(before)

    def test_a_removal_that_was_refused_restores_nothing(self, app, redis, path):
        fill(app, 10)
        redis.client.execute_command("ACL", "SETUSER", "default", "-lrem")
        with pytest.raises(FastDeleteError):
            app.control.delete_by_name("spam", save=path)
        redis.client.delete("celery")  # As if workers had run them.
        assert app.control.restore_tasks(path).count == 0

    @pytest.mark.parametrize("room", [150_000, 250_000])
    def test_a_full_disk_leaves_a_file_that_restores_all_that_went(self, app, redis, path, room):
        fill(app, 400, every=1)
        before, limits = contents(redis), resource.getrlimit(resource.RLIMIT_FSIZE)
        handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            with pytest.raises(FastDeleteError, match="Cannot write") as caught:
                app.control.delete_by_name("spam", save=path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            signal.signal(signal.SIGXFSZ, handler)
        assert b"\0" not in path.read_bytes()
        assert app.control.restore_tasks(path).count == caught.value.removed > 0
        assert sorted(contents(redis)) == sorted(before)

    def test_an_interrupted_restore_can_be_finished(self, app, redis, path):
        fill(app, 500, every=1)
        before = contents(redis)
        app.control.delete_by_name("spam", save=path)
        with suppress(ZeroDivisionError):
            app.control.restore_tasks(path, progress=lambda report: 1 / 0)
        assert 0 < app.control.restore_tasks(path).count < 500
        assert contents(redis) == before

    @pytest.mark.parametrize(
        ("change", "restored"),
        [
            (lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n").strip(), 5),
            (lambda data: b"".join(data.splitlines(True)[:1] + data.splitlines(True)[2:]), 4),
            (lambda data: data[:-60], 4),
            (lambda data: data[:-20] + b"\0" * 50, 5),
            (lambda data: data.replace(b"spam", b"spat"), None),
            (lambda data: data.replace(b'"list": "celery"', b'"list": "other"'), None),
            (lambda data: data + b"null\n", None),
            (lambda data: b"", None),
        ],
    )
    def test_an_edited_file_works_and_a_damaged_one_changes_nothing(
        self, app, redis, path, change, restored
    ):
        fill(app, 5, every=1)
        app.control.delete_by_name("spam", save=path)
        path.write_bytes(change(path.read_bytes()))
        if restored is None:
            with pytest.raises(FastDeleteError, match="is damaged|was not written"):
                app.control.restore_tasks(path)
        else:
            app.control.restore_tasks(path)
        assert redis.client.llen("celery") == (restored or 0)
