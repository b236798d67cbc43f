"""Talks to Redis: one server, a Sentinel group or a Cluster."""

from .link import Command, Link, ServerLink
from .locate import broker_link, broker_pool, is_redis, url_link
from .script import Script

__all__ = [
    "Command",
    "Link",
    "Script",
    "ServerLink",
    "broker_link",
    "broker_pool",
    "is_redis",
    "url_link",
]
