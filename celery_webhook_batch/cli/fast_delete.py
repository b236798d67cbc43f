"""`celery fast-delete`."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from ..errors import FastDeleteError
from .common import json_option, one_line_errors, plural, print_json, project_celery_app, say

if TYPE_CHECKING:
    from ..fast_delete.control import Control
    from ..fast_delete.job import Report
    from ..fast_delete.message import QueuedTask


class _Watcher:
    """Keeps the latest report, and shows a progress bar on a terminal."""

    def __init__(self) -> None:
        from ..fast_delete.job import Report

        self.report = Report()

    @contextmanager
    def watching(self, label: str) -> Iterator[Any]:
        from rich.console import Console
        from rich.progress import Progress

        hidden = not sys.stderr.isatty()
        with Progress(console=Console(stderr=True), transient=True, disable=hidden) as bar:
            row = bar.add_task(label, total=None)

            def update(report: Report) -> None:
                self.report = report
                text = f"{label}: {report.count:,}"
                bar.update(row, total=report.total, completed=report.scanned, description=text)

            yield update


def _split(values: tuple[str, ...]) -> list[str] | None:
    return [part for value in values for part in value.strip(", ").split(",")] or None


def _describe(task: QueuedTask) -> dict[str, Any]:
    options = task.options
    # Celery's own reprs where there are any: senders use them to hide sensitive arguments.
    args, kwargs = (
        str(options.get(f"{part}repr") or options.get(part, ""))[:200]
        for part in ("args", "kwargs")
    )
    return {"id": task.id, "name": task.name, "queue": task.queue, "args": args, "kwargs": kwargs}


def _show(report: Report, verb: str, as_json: bool, *, err: bool = False) -> None:
    sample = [_describe(task) for task in report.sample]
    if as_json:
        counts = {
            name: getattr(report, name) for name in ("held", "revoked", "unmarked", "unreadable")
        }
        print_json({verb: report.count, "queues": report.queues, **counts, "sample": sample})
        return
    say(f"{verb.capitalize()} {plural(report.count, 'task')}.", err=err)
    for queue, count in sorted(report.queues.items()):
        say(f"  {queue}: {count:,}", err=err)
    if verb == "matched" and sample:
        say("For example:", err=err)
        for task in sample:
            say("  {name}[{id}] {args} {kwargs}".format(**task), err=err)
    if report.revoked:
        say(f"Revoked {plural(report.revoked, 'task')} that workers already held.", err=err)
        say("Those are in no saved file, and cannot be restored.", err=err)
    for warning in report.warnings(revoke_option="--revoke"):
        say(warning, err=err)


def _unknown_queues(control: Control, named: list[str] | None) -> list[str]:
    known = control.task_queues() if named else []
    return [queue for queue in named or () if queue.strip() not in known]


def _search(control: Control, selection: dict[str, Any]) -> Report:
    watcher = _Watcher()
    with watcher.watching("Matched") as progress:
        for _ in control.find_tasks(**selection, progress=progress):
            pass
    watcher.report.held = sum(1 for _ in control.find_held(**selection))
    return watcher.report


@contextmanager
def _reporting(verb: str, as_json: bool) -> Iterator[Any]:
    """Says how far the work got, however it ends."""
    watcher = _Watcher()
    try:
        with watcher.watching(verb.capitalize()) as progress:
            yield progress
    except (KeyboardInterrupt, FastDeleteError) as error:
        if watcher.report.count or isinstance(error, KeyboardInterrupt):
            _show(watcher.report, verb, as_json)
        if isinstance(error, FastDeleteError):
            raise
        say(
            "Interrupted. The queues are valid; run this again, with a new file if you save.",
            err=True,
        )
        sys.exit(130)
    _show(watcher.report, verb, as_json)


@click.command("fast-delete")
@click.option("--id", "ids", multiple=True, help="A task id. Repeat it, or separate by commas.")
@click.option("--name", help="A task name, in full.")
@click.option("-Q", "--queue", "queues", multiple=True, help="Only these queues. Default: all.")
@click.option("--dry-run", is_flag=True, help="Count the matches and show a few. Remove nothing.")
@click.option("-f", "--force", is_flag=True, help="Do not ask for confirmation.")
@click.option("--revoke", is_flag=True, help="Also revoke the matches that workers already hold.")
@click.option("--mark/--no-mark", default=True, help="Mark results as REVOKED. Default: yes.")
@click.option("--save", metavar="FILE", help="Write each message to a new file before removing it.")
@click.option("--restore", metavar="FILE", help="Put back the tasks in a saved file.")
@json_option
def fast_delete(
    ids: tuple[str, ...],
    name: str | None,
    queues: tuple[str, ...],
    dry_run: bool,
    force: bool,
    revoke: bool,
    mark: bool,
    save: str | None,
    restore: str | None,
    as_json: bool,
) -> None:
    """Remove queued tasks from a Redis broker, by id or by name."""
    from ..fast_delete.control import Control

    if (bool(ids), name is not None, restore is not None).count(True) != 1:
        raise click.UsageError("Give one of --id, --name and --restore.")
    if restore is not None and (queues or dry_run or revoke or save):
        raise click.UsageError("--restore takes no --queue, --dry-run, --revoke or --save.")
    logging.getLogger(Control.__module__).disabled = True  # _show says the same.
    control = Control(project_celery_app())
    with one_line_errors():
        if restore is not None:
            with _reporting("restored", as_json) as progress:
                report = control.restore_tasks(restore, progress=progress)
            if report.count < report.total:
                skipped = plural(report.total - report.count, "task")
                say(f"Skipped {skipped} restored earlier, or never removed.", err=True)
            return
        selection: dict[str, Any] = {"ids": _split(ids), "name": name, "queue": _split(queues)}
        for queue in _unknown_queues(control, selection["queue"]):
            say(f"No queue named {queue!r} is configured or bound here.", err=True)
        if dry_run or not force:
            report = _search(control, selection)
            nothing_to_do = not (report.count or (revoke and report.held))
            if dry_run or nothing_to_do:
                _show(report, "matched" if dry_run else "removed", as_json)
                return
            _show(report, "matched", as_json=False, err=True)
            undo = "" if save else " There is no undo without --save."
            undo += " Tasks that are revoked cannot be restored." * revoke
            click.confirm(f"Remove every task that matches?{undo}", abort=True, err=True)
        with _reporting("removed", as_json) as progress:
            control.delete_tasks(
                **selection, mark=mark, revoke=revoke, save=save, progress=progress
            )
