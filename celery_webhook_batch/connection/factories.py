"""Builds a `Link` to Redis from a URL or from Celery's broker. Nothing here connects."""

import ssl
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import kombu
import redis
from redis.backoff import NoBackoff
from redis.cluster import RedisCluster
from redis.connection import parse_url
from redis.retry import Retry
from redis.sentinel import Sentinel

from ..base.concealing import conceals_variables
from ..config import parsing
from ..config.urls import reads_as_a_password
from ..errors import ConfigurationError
from .cluster import ClusterLink
from .link import TIMEOUT, Link, SentinelLink, ServerLink

_SCHEMES = (
    "redis://, rediss://, redis+socket://, sentinel://, redis+cluster:// or rediss+cluster://"
)


def _defaults(timeout: float = TIMEOUT) -> dict[str, Any]:
    return {
        "socket_timeout": timeout,
        "socket_connect_timeout": timeout,
        "retry": Retry(NoBackoff(), 0),
        "protocol": 2,
    }


def _sentinel_group(
    urls: list[str], options: dict[str, Any], sentinel_options: dict[str, Any]
) -> Link:
    """Return a link to the primary that the sentinels at `urls` report.

    `options` are for the connections to the primary. `sentinel_options` has `master_name` and the
    options for the sentinels themselves.
    """
    if not sentinel_options.get("master_name"):
        raise ConfigurationError(
            "Sentinel needs a master_name: in broker_transport_options for the broker, "
            "or as ?master_name=... in webhook_batch_redis_url."
        )
    addresses = [
        (urlsplit(url).hostname or "localhost", urlsplit(url).port or 26379) for url in urls
    ]
    manager: Any = Sentinel(
        addresses,
        min_other_sentinels=sentinel_options.get("min_other_sentinels", 0),
        # Short, so that a dead sentinel leaves time to ask the next.
        sentinel_kwargs={
            **_defaults(TIMEOUT / 2),
            **(sentinel_options.get("sentinel_kwargs") or {}),
        },
        **options,
    )
    return SentinelLink(manager.master_for(sentinel_options["master_name"]).connection_pool)


def _with_provider(options: dict[str, Any], provider: object) -> dict[str, Any]:
    """Return the connection options with a credential provider, if any, in place of the login.

    As in kombu, the provider is either an object or the dotted path of a class.
    """
    if not provider:
        return options
    if isinstance(provider, str):
        provider = parsing.named("credential_provider", parsing.function, provider)()
    return {**options, "username": None, "password": None, "credential_provider": provider}


def is_redis(broker: kombu.Connection) -> bool:
    # Ask the class: an instance opens a file descriptor, which only the garbage collector closes.
    return bool(broker.get_transport_cls().driver_type == "redis")


def broker_link(broker: kombu.Connection, timeout: float = TIMEOUT) -> Link:
    """Return a `Link` for sending commands to the Redis that is Celery's broker.

    The link uses the address, credentials and TLS options of `broker`. It ignores the broker's key
    prefix and retry options.
    """
    transport = broker.transport_options
    options = _defaults(timeout)
    options["client_name"] = transport.get("client_name")
    host, username, password = broker.hostname or "127.0.0.1", broker.userid, broker.password
    provider = getattr(broker, "credential_provider", None)
    socket = urlsplit(host) if host.startswith("socket://") else None
    database = broker.virtual_host
    if socket:
        query = dict(parse_qsl(socket.query))
        database = query.get("virtual_host", database)
        provider = query.get("credential_provider", provider)
        username, password = (part and unquote(part) for part in (socket.username, socket.password))
    options["db"] = int(str(database or "").strip("/") or 0)
    options = _with_provider({**options, "username": username, "password": password}, provider)
    if socket:
        path = "/" + unquote(socket.path).lstrip("/")
        return ServerLink(
            redis.ConnectionPool(redis.UnixDomainSocketConnection, path=path, **options)
        )
    tls = dict(broker.ssl) if isinstance(broker.ssl, dict) else {}
    options.update(tls, socket_keepalive=True)
    if broker.transport_cls == "sentinel":
        urls = broker.alt or [f"sentinel://{host}:{broker.port or 26379}"]
        return _sentinel_group(urls, {**options, **({"ssl": True} if tls else {})}, transport)
    connection_class = redis.SSLConnection if tls else redis.Connection
    return ServerLink(
        redis.ConnectionPool(connection_class, host=host, port=broker.port or 6379, **options)
    )


def _url_options(scheme: str, rest: str) -> dict[str, Any]:
    """Return redis-py's connection options for the URL `<scheme>://<rest>`."""
    options = {**_defaults(), **parse_url(f"{scheme}://{rest}")}  # type: ignore[no-untyped-call]
    if "virtual_host" in options:  # This is Celery's name for the database in a socket URL.
        options["db"] = int(options.pop("virtual_host"))
    if "ssl_cert_reqs" in options:  # Celery writes CERT_REQUIRED, redis-py required.
        word = options["ssl_cert_reqs"].upper().removeprefix("CERT_")
        options["ssl_cert_reqs"] = ssl.VerifyMode[f"CERT_{word}"]
    if scheme != "unix":
        database = urlsplit(f"//{rest}").path.strip("/")
        options.setdefault("db", int(database or 0))  # redis-py would take a typo for 0.
    if scheme == "rediss":
        options.setdefault("ssl_check_hostname", options.get("ssl_cert_reqs") != ssl.CERT_NONE)
    options.update(decode_responses=False, protocol=2)
    return _with_provider(options, options.get("credential_provider"))


def _sentinel_link(url: str, transport: dict[str, Any]) -> Link:
    """Return a link for one or more `sentinel://` URLs that are separated by semicolons."""
    urls = [part.strip() for part in url.split(";") if part.strip()]
    query = dict(pair for part in urls for pair in parse_qsl(urlsplit(part).query))
    tls = any(name.startswith("ssl_") for name in query)
    first = urls[0].partition("://")[2].partition("?")[0]
    queries = "&".join(filter(None, (urlsplit(part).query for part in urls)))
    options = _url_options("rediss" if tls else "redis", f"{first}?{queries}")
    sentinel_options = {**transport, **query}
    credentials = {
        name: query[f"sentinel_{name}"]
        for name in ("username", "password")
        if f"sentinel_{name}" in query
    }
    if credentials:
        sentinel_options["sentinel_kwargs"] = credentials
    excluded = (
        "host",
        "port",
        "connection_class",
        "master_name",
        "sentinel_username",
        "sentinel_password",
    )
    options = {name: value for name, value in options.items() if name not in excluded}
    return _sentinel_group(urls, {**options, **({"ssl": True} if tls else {})}, sentinel_options)


def _cluster_link(scheme: str, rest: str) -> Link:
    options = _url_options(scheme, rest)
    if options.pop("db"):
        raise ValueError
    options.update(ssl=options.pop("connection_class", None) is not None, max_connections=2**20)
    options.setdefault("port", 6379)
    if int(redis.__version__.split(".")[0]) < 6:
        options["cluster_error_retry_attempts"] = 1
    return ClusterLink(lambda: RedisCluster(require_full_coverage=False, **options))


@conceals_variables
def url_link(url: str, transport_options: dict[str, Any] | None = None) -> Link:
    """Return a link to the Redis at `url`. Raise `ConfigurationError` if the URL is invalid.

    `transport_options` are the broker's. They supply the Sentinel options that the URL lacks.
    """
    scheme, _, rest = url.strip().partition("://")
    scheme = scheme.lower()
    try:
        if scheme not in ("redis+socket", "unix") and any(map(reads_as_a_password, url.split(";"))):
            raise ValueError
        if scheme == "sentinel":
            return _sentinel_link(url, transport_options or {})
        if scheme in ("redis+cluster", "rediss+cluster"):
            return _cluster_link(scheme.removesuffix("+cluster"), rest)
        pool = redis.ConnectionPool(
            **_url_options("unix" if scheme == "redis+socket" else scheme, rest)
        )
        pool.connection_class(**pool.connection_kwargs)  # This raises now if an option is unknown.
        return ServerLink(pool)
    except (ValueError, KeyError, TypeError):
        raise ConfigurationError(
            f"webhook_batch_redis_url must start with {_SCHEMES}, "
            "and have a valid port, database number and options "
            "(percent-encode any / ? # @ in a password)."
        ) from None
