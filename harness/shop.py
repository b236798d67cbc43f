"""Runs the example shop, in Django, Flask or FastAPI, and places orders over HTTP."""

import http.client
import json
import random
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from celery_webhook_batch.testing import Receiver

from .processes import QUICK_WORKER, ROOT, Process, celery, free_port, is_listening

PARTNERS = ["acme", "globex", "initech"]

FRAMEWORKS = {
    "django": ("config.wsgi", "config", ["manage.py migrate", "manage.py add_partners"]),
    "flask": (
        "flask_shop:app",
        "flask_shop:celery_app",
        ["-m flask -A flask_shop init-db"],
    ),
    "fastapi": ("fastapi_shop:app", "fastapi_shop:celery_app", []),
}


class Shop(ExitStack):
    def __init__(
        self, folder: Path, redis_url: str, receiver: Receiver, framework: str, **env: str
    ) -> None:
        super().__init__()
        self._folder, self._port = folder, free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self._wsgi, self._celery, self._set_up = FRAMEWORKS[framework]
        self._env = {
            "PYTHONPATH": str(ROOT),
            "REDIS_URL": redis_url,
            "WEBHOOK_URL": receiver.url,
            "WEBHOOK_SECRET": receiver.secret,
            "DATABASE_FILE": str(folder / "shop.sqlite3"),
            "SHOP_URL": self.url,
            **env,
        }

    def start(self, *gunicorn_options: object) -> None:
        for step in self._set_up:
            self.run("set-up", [sys.executable, *step.split()]).check()
        worker = celery(self._celery, "worker", "-c", 2, "-l", "info", *QUICK_WORKER)
        self.worker = self.run("worker", worker)
        self.beat = self.run("beat", celery(self._celery, "beat", "-s", self._folder / "schedule"))
        web = [sys.executable, "-m", "gunicorn", "-b", f"127.0.0.1:{self._port}", *gunicorn_options]
        if self._wsgi.startswith("fastapi"):
            web = [sys.executable, "-m", "uvicorn", "--port", self._port]
        self.web = self.run("web", [*web, self._wsgi])
        self.web.wait_until(lambda: is_listening(self._port))
        self.worker.wait_for_output("ready.")

    def command(self, *arguments: object) -> str:
        """What `celery` prints."""
        process = self.run("command", celery(self._celery, *arguments))
        process.check()
        return process.output(this_run=True)

    def serve_pages(self) -> str:
        """Run Django's own server, which has the admin's static files. Returns its address."""
        port = free_port()
        serve = ["manage.py", "runserver", f"127.0.0.1:{port}", "--insecure", "--noreload"]
        self.run("pages", [sys.executable, *serve]).wait_until(lambda: is_listening(port))
        return f"http://127.0.0.1:{port}"

    def fill(self) -> None:
        """Add made-up endpoints and orders; and in Django, the staff user."""
        code = "from harness.made_up import fill; fill()"
        if self._celery == "config":
            code += "; from django.contrib.auth.models import User"
            code += "; User.objects.create_superuser('staff', password='staff')"
            command = ["manage.py", "shell", "-v", 0, "-c", code]
        else:
            command = ["-c", f"import {self._celery.partition(':')[0]}; {code}"]
        self.run("fill", [sys.executable, *command]).check()
        rng = random.Random(1)
        for partner in PARTNERS * 14:
            self.order(partner, f"{rng.randrange(5, 200)}.90")

    def link(self, *options: str) -> str:
        """Into acme's portal."""
        return self.command("webhooks", "portal-link", "acme", "--expires", "1d", *options).split()[
            -1
        ]

    def order(self, partner: str, total: str = "19.90") -> tuple[int, int | None]:
        """The status, and the order's id."""
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        with closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=60)) as web:
            web.request("POST", "/orders", f"partner={partner}&total={total}", form)
            response = web.getresponse()
            body = response.read()
        return response.status, json.loads(body)["id"] if response.status == 201 else None

    def run(self, name: str, command: list[object]) -> Process:
        log = self._folder / f"{name}.log"
        return self.enter_context(Process(command, log, self._env, cwd=ROOT / "example_project"))
