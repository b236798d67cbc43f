"""What a format costs, for many tenants. Run with python -m benchmarks.formats."""

from .hub_rig import add_endpoints, django_on_postgres, hub_site, row, sql
from .tenants import BYTES, DELAY_MS, OURS_DONE, TENANTS, drain, publish_to_each

FORMATS = {name: f"benchmarks.own_formats.{name.upper()}" for name in ("plain", "querying")}
NAMES = {"standard": "`standard`", "plain": "A `render`", "querying": "A `render` with a query"}


def measure(name):
    from celery_webhook_batch.contrib.django import publish

    with hub_site() as site:
        site.configure(formats=FORMATS)
        add_endpoints(range(TENANTS), f"{site.receiver.url}/{DELAY_MS}/a", format=name)
        empty = sql(BYTES)
        publish_to_each(publish, range(TENANTS))
        return drain(site, OURS_DONE, TENANTS)["rate"], (sql(BYTES) - empty) / TENANTS


def main():
    with django_on_postgres():
        found = {name: measure(name) for name in NAMES}
    row("", "Deliveries a second", "Ratio", "Bytes of the database for each")
    print("|---|---:|---:|---:|")
    for name, (rate, size) in found.items():
        row(NAMES[name], f"{rate:,.0f}", f"{rate / found['standard'][0]:.2f}", f"{size:,.0f}")


if __name__ == "__main__":
    main()
