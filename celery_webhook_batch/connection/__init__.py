"""Connects to Redis, whether that is one server, a Sentinel group or a Cluster."""

from .factories import broker_link, is_redis, url_link
from .link import IS_A_CLUSTER, Command, Link
from .replication import NotReplicated
from .script import Script

__all__ = [
    "IS_A_CLUSTER",
    "Command",
    "Link",
    "NotReplicated",
    "Script",
    "broker_link",
    "is_redis",
    "url_link",
]
