"""What a format costs, for many tenants. Run with python -m benchmarks.formats."""

from statistics import median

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
        runs = [{name: measure(name) for name in NAMES} for _ in range(3)]
    row("", "Deliveries a second", "Ratio", "Bytes of the database for each")
    print("|---|---:|---:|---:|")
    for name, label in NAMES.items():
        rate, size = map(median, zip(*(run[name] for run in runs), strict=True))
        ratio = median(run[name][0] / run["standard"][0] for run in runs)
        row(label, f"{rate:,.0f}", f"{ratio:.2f}", f"{size:,.0f}")


if __name__ == "__main__":
    main()
