"""Resolvers and signers that tests name by their dotted path. They act only in child processes."""

import json
import os
import signal
from functools import cache

import redis


@cache
def notes():
    return redis.Redis.from_url(os.environ["NOTES_URL"])


def resolve(app_id):
    """Endpoints that a test can change while the worker runs."""
    found = notes().hget("endpoints", app_id) or notes().hget("endpoints", "*")
    return found and json.loads(found.replace(b"APP", app_id.encode()))


def die_once(moment):
    if notes().delete(f"die-{moment}"):
        os.killpg(0, signal.SIGKILL)


def fatal_signer(webhook_id, timestamp, body):
    """Runs after the claim and before the POST."""
    notes().rpush("signed", body)
    die_once("before-post")
    return {}


def terminating_signer(webhook_id, timestamp, body):
    signal.raise_signal(signal.SIGTERM)
    return {}


def child_killing_signer(webhook_id, timestamp, body):
    os._exit(1)


class Credentials(redis.CredentialProvider):
    def get_credentials(self):
        return "provided", "pass"
