from ipaddress import ip_network

import pytest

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
