"""The `celery fast-delete` command, a front end to `Control`."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from ..base.text import plural
from ..errors import FastDeleteError
from .common import json_option, one_line_errors, print_json, project_celery_app, say

if TYPE_CHECKING:
    from ..fast_delete.control import Control
    from ..fast_delete.message import QueuedTask
    from ..fast_delete.report import Report

#: The fields of a `Report` that `--json` prints as they are.
_JSON_FIELDS = (
    *("held", "revoked", "started", "unconfirmed", "silent_workers", "unable_workers"),
    *("unmarked", "unreadable", "cut_short", "scanned", "total"),
)


class _ProgressDisplay:
    """Keeps the latest `Report` of a run, and shows a progress bar if stderr is a terminal."""

    def __init__(self) -> None:
        from ..fast_delete.report import Report

        self.report = Report()

    @contextmanager
    def showing(self, label: str) -> Iterator[Any]:
        """Show the progress bar during the block, and yield the callback to pass as `progress`."""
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


def _split_commas(values: tuple[str, ...]) -> list[str] | None:
    """Flatten a repeated option whose values may contain commas. Return `None` if it has none."""
    return [part for value in values for part in value.strip(", ").split(",")] or None


def _describe(task: QueuedTask) -> dict[str, Any]:
    """Return the fields to print for a queued Celery task, with its arguments shortened."""
    options = task.options
    # Prefer the `argsrepr` and `kwargsrepr` headers, since senders use them to hide sensitive
    # arguments.
    args, kwargs = (
        str(options.get(f"{part}repr") or options.get(part, ""))[:200]
        for part in ("args", "kwargs")
    )
    return {"id": task.id, "name": task.name, "queue": task.queue, "args": args, "kwargs": kwargs}


def _show(
    report: Report, verb: str, as_json: bool, *, err: bool = False, will_revoke: bool = False
) -> None:
    """Print a report's counts and warnings. `verb` is "matched", "removed", "moved" or "restored".

    `will_revoke` means that `--revoke` was given for the run that this report previews.
    """
    sample = [_describe(task) for task in report.sample]
    if as_json:
        counts = {name: getattr(report, name) for name in _JSON_FIELDS}
        counts["shadowed"] = sorted(report.shadowed)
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
        say(f"Also {verb} {plural(report.revoked, 'task')} that workers held.", err=err)
    if will_revoke and report.held:
        say(f"Workers hold {report.held:,} more. Any not yet started are taken back.", err=err)
        report = replace(report, held=0)
    for warning in report.warnings(revoke_option="--revoke"):
        say(warning, err=err)


def _unknown_queues(control: Control, named: list[str] | None) -> list[str]:
    """Return the queues in `named` that are neither in Celery's settings nor bound in Redis."""
    known = control.task_queues() if named else []
    return [queue for queue in named or () if queue.strip() not in known]


def _count_matches(
    control: Control, selection: dict[str, Any], excluded_queue: str | None
) -> Report:
    """Count the matching tasks without changing anything, for a dry run or a confirmation.

    Tasks in `excluded_queue` are not counted. `--move-to` passes its destination queue there.
    """
    display = _ProgressDisplay()
    if excluded_queue is not None:
        queues = [queue.strip() for queue in selection["queue"] or control.task_queues()]
        selection = {
            **selection,
            "queue": [queue for queue in queues if queue != excluded_queue.strip()],
        }
        if not selection["queue"]:
            return display.report
    with display.showing("Matched") as progress:
        for _ in control.find_tasks(**selection, progress=progress):
            pass
    report = display.report
    held = control.find_held(
        **selection, progress=lambda held_report: report.shadowed.update(held_report.shadowed)
    )
    report.held = sum(1 for _ in held)
    return report


def _summarize(control: Control, selection: dict[str, Any], as_json: bool) -> None:
    """Print the `--summary` table, which counts Celery tasks by queue and task name.

    QUEUED counts the tasks in the queue. HELD counts those that workers have fetched and not yet
    acknowledged.
    """
    display = _ProgressDisplay()
    with display.showing("Counted") as progress:
        counts = control.summarize_tasks(**selection, progress=progress)
    for warning in display.report.warnings():
        say(warning, err=True)
    if as_json:
        print_json([row._asdict() for row in counts])
        return
    width = max(len(queue) for queue in ["QUEUE", *(row.queue for row in counts)])
    say(f"{'QUEUED':>10} {'HELD':>8}  {'QUEUE':<{width}}  TASK")
    for queue, name, queued, held in counts:
        say(f"{queued:>10,} {held:>8,}  {queue:<{width}}  {name or '(unreadable)'}")


def _build_predicate(args: tuple[str, ...], kwargs: tuple[str, ...], shadow: str | None) -> Any:
    """Return the predicate for `--arg`, `--kwarg` and `--shadow`, or `None` if none was given."""
    from ..fast_delete.arguments import having

    named = {
        key.strip(): value.strip() for key, _, value in (text.partition("=") for text in kwargs)
    }
    if len(named) < len(kwargs) or not all("=" in text for text in kwargs):
        raise click.UsageError("Write --kwarg as NAME=VALUE, and once for each name.")
    has_arguments = having([text.strip() for text in args], named) if args or kwargs else None
    if shadow is None:
        return has_arguments
    if not (wanted := shadow.strip()):
        raise click.UsageError("--shadow cannot be empty.")
    return lambda task: task.shadow == wanted and (has_arguments is None or has_arguments(task))


@contextmanager
def _reporting(verb: str, as_json: bool) -> Iterator[Any]:
    """Yield a progress callback, and print how far the work got, even on an error or Ctrl-C."""
    display = _ProgressDisplay()
    try:
        with display.showing(verb.capitalize()) as progress:
            yield progress
    except (KeyboardInterrupt, FastDeleteError) as error:
        if display.report.count or display.report.revoked or isinstance(error, KeyboardInterrupt):
            _show(display.report, verb, as_json)
        if isinstance(error, FastDeleteError):
            raise
        say(
            "Interrupted. The queues are intact. Run this again, with a new file for any --save.",
            err=True,
        )
        sys.exit(130)
    _show(display.report, verb, as_json)


@click.command("fast-delete")
@click.option(
    "--id",
    "ids",
    multiple=True,
    help="Select the task with this id. Repeat the option, or separate ids by commas.",
)
@click.option("--name", help="Select the tasks with exactly this name, such as proj.send_email.")
@click.option(
    "--shadow", help="Only tasks with this shadow name, which logs show in place of the real name."
)
@click.option(
    "-Q",
    "--queue",
    "queues",
    multiple=True,
    help="Search only this queue. Can be repeated. Default: all task queues.",
)
@click.option(
    "--arg",
    "args",
    multiple=True,
    help="Only tasks whose first positional argument has this value. Repeat the option for the "
    "next argument; '*' matches any value.",
)
@click.option(
    "--kwarg",
    "kwargs",
    multiple=True,
    metavar="NAME=VALUE",
    help="Only tasks with this keyword argument. NAME can be a dotted path into an argument.",
)
@click.option("--summary", is_flag=True, help="Count tasks by queue and name. Change nothing.")
@click.option(
    "--move-to", metavar="QUEUE", help="Move the tasks to this queue, and delete nothing."
)
@click.option("--dry-run", is_flag=True, help="Count the matches and show a few. Remove nothing.")
@click.option("-f", "--force", is_flag=True, help="Do not ask for confirmation.")
@click.option(
    "--revoke",
    is_flag=True,
    help="Also remove matching tasks that workers have fetched but not started, such as those "
    "with an ETA.",
)
@click.option(
    "--mark/--no-mark",
    default=True,
    help="Mark deleted tasks as REVOKED in the result backend. Default: yes.",
)
@click.option(
    "--save",
    metavar="FILE",
    help="Write each task to this new file before deleting it, so that --restore can undo that.",
)
@click.option(
    "--restore", metavar="FILE", help="Put back the tasks that --save wrote to this file."
)
@json_option
def fast_delete(
    ids: tuple[str, ...],
    name: str | None,
    shadow: str | None,
    queues: tuple[str, ...],
    args: tuple[str, ...],
    kwargs: tuple[str, ...],
    summary: bool,
    move_to: str | None,
    dry_run: bool,
    force: bool,
    revoke: bool,
    mark: bool,
    save: str | None,
    restore: str | None,
    as_json: bool,
) -> None:
    """Remove queued tasks from a Redis broker, by id or by name.

    Start with --summary to see what is queued, and check your selection with --dry-run. The other
    tasks keep their order. A delete can be undone only if you give --save.
    """
    from ..fast_delete.control import Control

    changes = revoke or save is not None or move_to is not None
    if not summary and (bool(ids), name is not None, restore is not None).count(True) != 1:
        raise click.UsageError("Give one of --id, --name, --summary and --restore.")
    if restore is not None and (
        changes or queues or args or kwargs or shadow is not None or dry_run or summary or not mark
    ):
        raise click.UsageError("--restore takes no option other than --json.")
    if summary and changes:
        raise click.UsageError("--summary takes no --revoke, --save or --move-to.")
    if move_to is not None and save is not None:
        raise click.UsageError("A move needs no --save: to undo it, move the tasks back.")
    logging.getLogger(Control.__module__).disabled = True  # The command prints the warnings itself.
    control = Control(project_celery_app())
    with one_line_errors():
        if restore is not None:
            with _reporting("restored", as_json) as progress:
                report = control.restore_tasks(restore, progress=progress)
            if report.count < report.total:
                skipped = plural(report.total - report.count, "task")
                say(f"Skipped {skipped} restored earlier, or never removed.", err=True)
            return
        selection: dict[str, Any] = {
            "ids": _split_commas(ids),
            "name": name,
            "queue": _split_commas(queues),
        }
        selection["where"] = _build_predicate(args, kwargs, shadow)
        verb = "removed" if move_to is None else "moved"
        for queue in _unknown_queues(control, selection["queue"]):
            say(f"No queue named {queue!r} is configured or bound here.", err=True)
        if summary:
            _summarize(control, selection, as_json)
            return
        if dry_run or not force:
            report = _count_matches(control, selection, move_to)
            nothing_to_do = not (report.count or (revoke and report.held))
            if dry_run or nothing_to_do:
                _show(report, "matched" if dry_run else verb, as_json, will_revoke=revoke)
                return
            _show(report, "matched", as_json=False, err=True, will_revoke=revoke)
            undo = "" if save else " There is no undo without --save."
            question = f"Remove every task that matches?{undo}"
            if move_to is not None:
                question = f"Move every task that matches to {move_to!r}?"
            click.confirm(question, abort=True, err=True)
        with _reporting(verb, as_json) as progress:
            selection.update(revoke=revoke, progress=progress)
            if move_to is None:
                control.delete_tasks(**selection, mark=mark, save=save)
            else:
                control.move_tasks(move_to, **selection)
