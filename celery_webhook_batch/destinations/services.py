"""Asks botocore for the URLs of AWS services, and for this machine's own AWS credentials.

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
    """Return the URL of an AWS service in a region.

    This machine's AWS configuration, such as `AWS_ENDPOINT_URL`, can override the URL.
    """
    # An unsigned client looks for no credentials.
    config = botocore("config").Config(signature_version=botocore("").UNSIGNED)
    with _lock:
        client = _session().create_client(service, region_name=region, config=config)
    return str(client.meta.endpoint_url).rstrip("/")


def host_region() -> str:
    """Return the region in this machine's AWS configuration, or else "us-east-1".

    That default is a region that no AWS account can disable.
    """
    with _lock:
        return str(_session().get_config_variable("region") or "us-east-1")


def find_host_credentials() -> Any:
    """Return this machine's AWS credentials as botocore's self-renewing object, or `None`.

    The search may wait for the network. It therefore uses a new botocore session, and not the
    shared one, whose lock would block other threads.
    """
    return botocore("session").get_session().get_credentials()


def forget_configuration() -> None:
    """Clear the cached AWS configuration, so that it is read again after a test has changed it."""
    for cached in (_session, url_of):
        cached.cache_clear()
