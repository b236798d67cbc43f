"""Runs moto's imitation of AWS on loopback, and keeps botocore away from the real thing."""

import json
import os
import sys
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from .processes import Process, free_port, is_listening

REGION, ACCOUNT = "eu-west-1", "123456789012"
#: With these, botocore reads no file, asks no metadata service, and has only a closed port to call.
NO_AWS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
}


def isolate() -> None:
    """Remove this machine's AWS configuration from this process and from those that it starts."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(NO_AWS)


class Moto(Process):
    """moto's server. It checks neither signatures nor policies until `check_signatures` is on."""

    def __init__(self, folder: Path) -> None:
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
        super().__init__(command, folder / "moto.log", NO_AWS)
        self.wait_until(lambda: is_listening(port))

    def client(self, service: str) -> Any:
        import boto3

        key = {"aws_access_key_id": "set-up", "aws_secret_access_key": "set-up"}
        return boto3.client(service, REGION, endpoint_url=self.url, **key)

    def check_signatures(self, is_on: bool) -> None:
        self._control("reset-auth", b"0" if is_on else b"inf")

    def add_queue(self, name: str, **attributes: str) -> str:
        """Create a queue, and return the URL that it would have at AWS."""
        attributes |= {"FifoQueue": "true"} if name.endswith(".fifo") else {}
        self.client("sqs").create_queue(QueueName=name, Attributes=attributes)
        return f"https://sqs.{REGION}.amazonaws.com/{ACCOUNT}/{name}"

    def add_user(self, name: str, policy: dict[str, Any]) -> dict[str, str]:
        """Create a user, and return its access key as a destination takes it."""
        iam = self.client("iam")
        iam.create_user(UserName=name)
        iam.put_user_policy(UserName=name, PolicyName="own", PolicyDocument=json.dumps(policy))
        key = iam.create_access_key(UserName=name)["AccessKey"]
        return {"access_key_id": key["AccessKeyId"], "secret_access_key": key["SecretAccessKey"]}

    def _control(self, path: str, body: bytes) -> None:
        request = Request(f"{self.url}/moto-api/{path}", body, {"Content-Type": "text/plain"})
        build_opener(ProxyHandler({})).open(request, timeout=60).close()
