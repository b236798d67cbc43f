import email.utils
import time
from ipaddress import ip_network

import pytest

from celery_webhook_batch import policy
from celery_webhook_batch.http.guard import is_allowed


@pytest.mark.parametrize(
    "ip",
    """0.0.0.0 10.0.0.1 100.64.0.1 127.0.0.1 169.254.0.9 172.16.0.1 192.168.1.1 192.0.0.8
    198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 fe80::1 fe80::1%lo fc00::1 fec0::1 ff0e::1
    2001:db8::1 2001::1 ::ffff:127.0.0.1 ::127.0.0.1 64:ff9b::7f00:1 64:ff9b:1::1 2002:7f00:1::
    2002:a00:1::""".split(),
)
def test_the_guard_refuses_what_is_not_public_unicast(ip):
    assert not is_allowed(ip)


@pytest.mark.parametrize(
    "ip",
    ["1.2.3.4", "172.32.0.1", "2600::1", "::ffff:1.2.3.4", "64:ff9b::102:304", "2002:102:304::"],
)
def test_the_guard_passes_public_addresses(ip):
    assert is_allowed(ip)


def test_allowed_networks_open_only_what_they_cover():
    allowed = [ip_network("10.1.0.0/16")]
    verdicts = [
        is_allowed(ip, allowed) for ip in ("10.1.2.3", "::ffff:10.1.2.3", "10.2.0.1", "::1")
    ]
    assert verdicts == [True, True, False, False]


@pytest.mark.parametrize(("attempt", "most"), [(1, 1), (2, 2), (5, 16), (10, 300), (10**6, 300)])
def test_backoff_doubles_with_jitter_up_to_its_limit(attempt, most):
    waits = {policy.backoff(attempt, 1, 300) for _ in range(50)}
    assert len(waits) > 1
    assert all(most * 0.75 <= wait <= most for wait in waits)


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        *[(None, 0), ("120", 120), (" 7 ", 7), ("999999", 3600), ("-5", 0), ("nan", 0)],
        *[("soon", 0), ("Wed, 21 Oct 2015 07:28:00 GMT", 0), ("1 Jan 99999999999 00:00 GMT", 0)],
    ],
)
def test_retry_after(header, seconds):
    assert policy.retry_after(header) == seconds


def test_retry_after_may_be_a_date():
    header = email.utils.formatdate(time.time() + 600, usegmt=True)
    assert policy.retry_after(header) == pytest.approx(600, abs=30)
