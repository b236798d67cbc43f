"""Subcommands of `celery`. Every `celery` command imports these, so they load little."""
