"""Reads the few columns that say how an endpoint is doing, for thousands of endpoints at once."""

from collections.abc import Collection, Sequence
from typing import Any

from ..endpoints.encryption import is_encrypted
from ..endpoints.record import EndpointFacts, kind_from_column
from ..tenants.records import Standing
from .database import as_dict
from .sql import any_of, columns_of
from .tenants import Tenants

_FIELDS = (
    *("app_id", "tenant", "all_tenants", "url", "host", "kind", "enabled", "paused_by"),
    *("gone_at", "challenge_due_at", "failing_since", "last_error", "polled_at"),
)
_COLUMNS = columns_of("endpoint", _FIELDS)


class EndpointSummary(EndpointFacts):
    """A few of an endpoint's fields: enough to tell its host, its last error and its `hold`.

    The `hold` is the reason, if any, why nothing is sent to the endpoint. Nothing is decrypted.
    `standing` has the tenant's suspension, but not its plan.
    """

    destination = None

    def __init__(self, row: Sequence[Any]) -> None:
        vars(self).update(zip(_FIELDS, row, strict=True))
        self.kind = kind_from_column(self.kind)

    @property
    def host_of_url(self) -> str:
        """The host of the endpoint's URL.

        The value of the `host` column is used if it agrees with the URL, or if the URL is
        encrypted. If the column is empty or out of date, the host is taken from the URL.
        """
        if self.host and (is_encrypted(self.url) or f"//{self.host}/" in self.url):
            return str(self.host)
        return super().host_of_url


class EndpointSummaries(Tenants):
    """The store's operations that survey endpoints and tenants for staff."""

    def summaries(self, app_ids: Collection[str]) -> dict[str, EndpointSummary]:
        """Return the summaries of the endpoints with exactly these app ids, by app id."""
        rest, wanted = "FROM @endpoints AS endpoint WHERE :among", set(app_ids)
        rows = self.db.select_among(_COLUMNS, rest, "app_id", sorted(wanted))
        found = {row[0]: EndpointSummary(row) for row in rows if row[0] in wanted}
        tenants = {summary.tenant for summary in found.values()}
        suspensions = self.suspensions(tenants) if tenants else {}
        for summary in found.values() if suspensions else ():
            if suspended_at := suspensions.get(summary.tenant_of_events or ""):
                summary.standing = Standing(suspended_at=suspended_at)
        return found

    def tenants_by_app_id(self) -> dict[str, str]:
        """Return the tenant of every endpoint."""
        return as_dict(self.db.select(["app_id", "tenant"], "FROM @endpoints"))

    def app_ids_mentioning(self, text: str) -> list[str]:
        """Return the app ids of the endpoints whose tenant, host, name or id contains the text.

        Upper and lower case are treated alike.
        """
        columns = ("tenant", "host", "description", "app_id")
        mentions = any_of(self.db.dialect.matches_pattern(name, f"*{text}*") for name in columns)
        return self.db.column("SELECT app_id FROM @endpoints WHERE :mentions", mentions=mentions)

    def tenants_named_like(self, text: str) -> set[str]:
        """Return the tenants whose names contain the text, ignoring upper and lower case.

        Only a tenant that has an endpoint of its own, or a row in the table of tenants, is found.
        """
        has_text = self.db.dialect.matches_pattern("tenant", f"*{text}*")
        # UNION ALL, because MySQL would merge names that differ only in case.
        return set(
            self.db.column(
                "SELECT tenant FROM @endpoints WHERE :has_text AND all_tenants IS NOT TRUE "
                "UNION ALL SELECT tenant FROM @tenants WHERE :has_text",
                has_text=has_text,
            )
        )
