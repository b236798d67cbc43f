"""Saves what a released version has stored as JSON, and loads that into a test's servers."""

import json
import re
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from cryptography.fernet import Fernet
from redis import Redis

#: The setting `secret_key` of the project with SQLAlchemy.
SIGNING_KEY = "for the upgrade test and no other"


def write(version, main):
    """`main` takes a folder for its servers, and returns what to save."""
    # Messages name the machine that made them.
    with (
        tempfile.TemporaryDirectory() as name,
        patch("celery.app.amqp.anon_nodename", lambda: "shop"),
    ):
        _path(version).write_text(json.dumps(main(Path(name)), indent=1) + "\n")


def read(version):
    return json.loads(_path(version).read_text())


def _path(version):
    return Path(__file__).with_name(f"stored_by_{version}.json")


def of_redis(url):
    client = Redis.from_url(url, decode_responses=True, encoding_errors="surrogateescape")
    readers = {
        "list": lambda key: client.lrange(key, 0, -1),
        "hash": client.hgetall,
        "set": lambda key: sorted(client.smembers(key)),
        "zset": lambda key: {
            one: str(at) for one, at in client.zrange(key, 0, -1, withscores=True)
        },
        "string": client.get,
    }
    return {
        key: [kind, client.pttl(key), readers[kind](key)]
        for key in sorted(client.keys())
        if (kind := client.type(key))
    }


def of_database(path):
    with closing(sqlite3.connect(path)) as database:
        return list(database.iterdump())


def of_requests(receiver):
    return [[one.path, one.webhook_id, one.body.decode()] for one in receiver.requests]


def load(stored, site, url):
    """`url` takes the place of the receiver's."""

    def moved(token):
        plain = fernet.decrypt(token[0]).decode()
        if stored["receiver"] not in plain:
            return token[0]
        return fernet.encrypt(plain.replace(stored["receiver"], url).encode()).decode()

    client = site.redis.client
    for key, (kind, lasts_ms, value) in stored["redis"].items():
        value = _as_bytes(value)
        if kind == "hash":
            client.hset(key, mapping=value)
        elif kind in ("zset", "string"):
            {"zset": client.zadd, "string": client.set}[kind](key, value)
        else:
            {"list": client.rpush, "set": client.sadd}[kind](key, *value)
        if lasts_ms > 0:
            client.pexpire(key, 1 if ":lock:" in key else lasts_ms)
    fernet = "key" in stored and Fernet(stored["key"])
    script = "\n".join(stored["database"]).replace(stored["receiver"], url)
    with closing(sqlite3.connect(site.folder / "db")) as database:
        database.executescript(re.sub(r"(?<=fernet:)[\w=-]+", moved, script))
    (site.folder / "saved").write_text(stored["save_file"])


def _as_bytes(value):
    if isinstance(value, dict):
        return {_as_bytes(name): _as_bytes(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_bytes, value))
    return value.encode(errors="surrogateescape")
