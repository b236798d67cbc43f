"""One deployment: a Redis, a receiver, and Celery apps, workers and beat made on demand."""

import ast
import gc
import json
import os
import subprocess
import sys
from contextlib import ExitStack

from celery import Celery
from celery.result import AsyncResult

from celery_webhook_batch import BatchBuffer
from celery_webhook_batch.runtime.core import forget_runtime, runtime_for

from .processes import QUICK_WORKER, ROOT, Process, celery

PROJECT = "harness.project"
DJANGO_PROJECT = "harness.django_project"

#: Short waits, so that recovery shows within a test.
QUICK = {
    "delay": 0.05,
    "timeout": 1.5,
    "claim_timeout": 2,
    "lock_timeout": 1,
    "recovery_interval": 0.3,
    "retry_base": 0.05,
    "retry_max": 0.4,
}


def _detach_results():
    """A result that is collected after its Redis has gone would try to reconnect for long."""
    for result in gc.get_objects():
        if issubclass(type(result), AsyncResult):
            result.backend = None


class Site(ExitStack):
    def __init__(self, folder, redis, receiver):
        super().__init__()
        self.folder, self.redis, self.receiver = folder, redis, receiver
        self.conf = {"broker_url": redis.url}
        self.configure(
            allowed_networks=["127.0.0.0/8"],
            endpoints={name: receiver.endpoint(f"/{name}") for name in ("acme", "globex")},
        )
        self._count = 0
        self.django_settings = {}
        self.python_path = [str(ROOT)]
        self.project = PROJECT

    def configure(self, **settings):
        self.conf.update({f"webhook_batch_{name}": value for name, value in settings.items()})
        return self

    def use_resolver(self, **endpoints):
        """Workers look endpoints up in Redis; "*" stands for any app, and APP for its id."""
        self.configure(endpoints="harness.hooks.resolve")
        for app_id, endpoint in endpoints.items():
            self.redis.client.hset("endpoints", app_id, json.dumps(endpoint))

    def use_django(self, set_up=("migrate",), **settings):
        """Make a database for child processes that run the Django project."""
        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(self.folder / "db")}
        self.django_settings = {"DATABASES": {"default": database}, **settings}
        self.django(
            f"from django.core.management import call_command; call_command(*{set_up!r})"
        ).check()

    def django(self, code):
        return self.process([sys.executable, "-c", f"from {DJANGO_PROJECT} import *\n{code}"])

    def app(self, **options):
        """A new Celery app in this process, with the settings so far, made the current one."""
        app = Celery("project", **options)
        app.conf.update(self.conf)
        self.callback(app.close)
        self.callback(forget_runtime, app)
        if "result_backend" in self.conf:
            self.callback(_detach_results)
        self.current = app
        return app

    @property
    def runtime(self):
        return runtime_for(self.current)

    @property
    def buffer(self):
        return BatchBuffer(self.runtime.scripts)

    @property
    def env(self):
        return {
            "PROJECT_SETTINGS": json.dumps(self.conf),
            "DJANGO_SETTINGS": json.dumps(self.django_settings),
            "NOTES_URL": self.redis.url,
            "PYTHONPATH": os.pathsep.join(self.python_path),
        }

    def process(self, command, **options):
        self._count += 1
        log = self.folder / f"process-{self._count}.log"
        return self.enter_context(
            Process(command, log, {**self.env, **options.pop("env", {})}, **options)
        )

    def worker(self, *options, wait=True, python=sys.executable):
        name = f"worker{self._count}@test"
        options = ("-n", name, "-c", 2, "-l", "info", *QUICK_WORKER, *options)
        command = celery(self.project, "worker", *options, python=python)
        worker = self.process(command, env={"C_FORCE_ROOT": "1"})
        if wait:
            worker.wait_for_output("ready.")
        return worker

    def beat(self, *options):
        return self.process(celery(self.project, "beat", "-l", "info", *options))

    def python(self, code):
        return self.process([sys.executable, "-c", f"from {self.project} import *\n{code}"])

    def command(self, *arguments, **options):
        """Run `celery -A project ...` to its end."""
        return subprocess.run(
            [str(part) for part in celery(PROJECT, *arguments)],
            env={**os.environ, **self.env},
            cwd=self.folder,
            capture_output=True,
            text=True,
            **{"input": "", **options},
        )

    def queued(self, queue="celery"):
        """The headers of the messages in a queue, oldest first."""
        return [json.loads(raw)["headers"] for raw in self.redis.client.lrange(queue, 0, -1)[::-1]]

    def flush_starts(self):
        """When each queued flush may start, in seconds since the epoch."""
        return [float(ast.literal_eval(one["kwargsrepr"])["ticket"]) for one in self.queued()]

    def notes(self):
        return [json.loads(note) for note in self.redis.client.lrange("notes", 0, -1)]
