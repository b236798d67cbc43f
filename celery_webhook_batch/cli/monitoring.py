"""The commands that print the Prometheus alert rules and the Grafana dashboard."""

from importlib import resources

import click


def _print_file(name: str) -> None:
    file = resources.files("celery_webhook_batch.contrib") / "monitoring" / name
    click.echo(file.read_text(encoding="utf-8"), nl=False)


@click.command("alert-rules")
def alert_rules() -> None:
    """Print the alerting rules for Prometheus, as YAML."""
    _print_file("alerts.yml")


@click.command()
def dashboard() -> None:
    """Print the dashboard for Grafana, as JSON."""
    _print_file("dashboard.json")
