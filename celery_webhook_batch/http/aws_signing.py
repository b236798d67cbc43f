"""Signs a request to AWS with botocore's Signature Version 4, and logs nothing."""

import hashlib
import time
from collections.abc import Mapping
from dataclasses import dataclass

from ..base.concealing import conceals_variables
from ..base.extras import botocore
from ..config.urls import Url


@dataclass(frozen=True, repr=False)
class Credentials:
    """An AWS access key, with a session token if the key is temporary.

    The attributes have the names that botocore expects.
    """

    access_key: str
    secret_key: str
    token: str | None = None


@conceals_variables
def signed_headers(
    credentials: Credentials,
    service: str,
    region: str,
    method: str,
    url: Url,
    headers: Mapping[str, str],
    body: bytes,
) -> dict[str, str]:
    """Return the request's headers, with those that authenticate it.

    botocore's `add_auth` would log the session token and the signature at the level DEBUG, so this
    function takes the same steps through botocore's other public methods.
    """
    timestamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    signed = {
        **headers,
        "Host": url.authority,
        "X-Amz-Date": timestamp,
        "X-Amz-Content-SHA256": hashlib.sha256(body).hexdigest(),
        **({"X-Amz-Security-Token": credentials.token} if credentials.token else {}),
    }
    request = botocore("awsrequest").AWSRequest(method, url.origin + url.target, signed)
    request.context["timestamp"] = timestamp
    # S3's signer takes the path as it is, where the others encode it a second time.
    signer_class = botocore("auth").S3SigV4Auth if service == "s3" else botocore("auth").SigV4Auth
    signer = signer_class(credentials, service, region)
    to_sign = signer.string_to_sign(request, signer.canonical_request(request))
    signed["Authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={signer.scope(request)}, "
        f"SignedHeaders={signer.signed_headers(signer.headers_to_sign(request))}, "
        f"Signature={signer.signature(to_sign, request)}"
    )
    return signed
