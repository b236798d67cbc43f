"""Asks botocore where AWS's services are, and what the host's own credentials are.

botocore is imported only when it is needed, because it is an optional dependency.
"""

import threading
from functools import cache, lru_cache
from typing import Any

from ..base.extras import botocore

#: A botocore session is not safe for threads while it loads its data.
_lock = threading.Lock()


@cache
def _session() -> Any:
    return botocore("session").get_session()


@lru_cache(maxsize=1024)
def partition_of(region: str) -> str | None:
    """Return the region's partition, such as "aws" or "aws-cn", or `None` if it is not AWS's."""
    try:
        with _lock:
            return str(_session().get_partition_for_region(region))
    except botocore("exceptions").UnknownRegionError:
        return None


@lru_cache(maxsize=1024)
def url_of(service: str, region: str) -> str:
    """Return a service's URL. The host's configuration, such as `AWS_ENDPOINT_URL`, can set it."""
    # An unsigned client looks for no credentials.
    config = botocore("config").Config(signature_version=botocore("").UNSIGNED)
    with _lock:
        client = _session().create_client(service, region_name=region, config=config)
    return str(client.meta.endpoint_url).rstrip("/")


def host_region() -> str:
    """Return the region in the host's configuration. No account can turn the default one off."""
    with _lock:
        return str(_session().get_config_variable("region") or "us-east-1")


def find_host_credentials() -> Any:
    """Return botocore's object for the host's credentials, which renews itself, or `None`.

    This may wait for the network, so it has a session of its own.
    """
    return botocore("session").get_session().get_credentials()


def forget_configuration() -> None:
    """Have the host's configuration read again. Tests change it."""
    for cached in (_session, url_of):
        cached.cache_clear()
