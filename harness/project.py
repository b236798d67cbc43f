"""The Celery project that worker processes run. Its settings come from the environment."""

import json
import os

from celery import Celery

from celery_webhook_batch import signals

from .hooks import die_once, notes

app = Celery("project")
app.conf.update(imports=["celery_webhook_batch"], **json.loads(os.environ["PROJECT_SETTINGS"]))


@app.task(name="project.note", shared=False)
def note(*values):
    notes().rpush("notes", json.dumps(values))
    return values


@app.task(name="project.wait", shared=False)
def wait():
    note("waiting")
    notes().blpop(["go"])


if app.conf.get("mortal"):
    signals.batch_delivered.connect(lambda **_: die_once("after-post"), weak=False)

if app.conf.get("slow_receiver"):

    @signals.batch_delivered.connect
    def wait_for_go_then_note(**_):
        notes().brpoplpush("go", "go")
        notes().rpush("notes", "[]")
