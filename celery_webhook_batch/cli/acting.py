"""Names the person who runs a command as the actor in the tenants' audit logs."""

import getpass
import os

import click

ACTOR_VARIABLE = "WEBHOOK_BATCH_ACTOR"


def add_actor_option(group: click.Group) -> None:
    """Give the group the option `--actor`, which also works after any of its subcommands."""
    text = (
        f"Your name for the audit log. Default: ${ACTOR_VARIABLE}, or else the operating system's "
        'user. Customers read only "staff".'
    )
    group.params.append(
        click.Option(["--actor"], metavar="NAME", expose_value=False, callback=_act_as, help=text)
    )
    _accept_in_subcommands(group)


def _accept_in_subcommands(group: click.Group) -> None:
    for command in group.commands.values():
        command.params.append(
            click.Option(["--actor"], expose_value=False, callback=_act_as_if_given, hidden=True)
        )
        if isinstance(command, click.Group):
            _accept_in_subcommands(command)


def _act_as(context: click.Context, option: click.Parameter, typed: str | None) -> None:
    """Set the name under which the audit log records this command's actions.

    This is the click callback of `--actor`. The name applies until the command ends.
    """
    from ..hub.tenants import audit

    if typed is not None and not typed.strip():
        raise click.BadParameter("it must not be empty.")
    context.with_resource(audit.acting_as_staff(typed or _default_actor()))


def _act_as_if_given(context: click.Context, option: click.Parameter, typed: str | None) -> None:
    if typed is not None:
        _act_as(context, option, typed)


def _default_actor() -> str:
    """Return the name for the audit log when `--actor` is not given.

    That is `$WEBHOOK_BATCH_ACTOR`, or else the user who ran `sudo`, or else this process's user.
    """
    for variable in (ACTOR_VARIABLE, "SUDO_USER"):
        if name := os.environ.get(variable, "").strip():
            return name
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        return f"uid {os.getuid()}"
