"""`ConsoleRequest`: a request for a page of the console, with the console's links and layout."""

from functools import cached_property
from typing import Any

from ...operations import Verdict
from ..http_messages import WebResponse
from ..portal.cookies import Cookies
from ..portal.page_request import PageRequest
from ..portal.visit import Right
from . import surveys
from .access import Member
from .paths import OF_A_TENANT, PATHS

#: The links at the top of every page, as (page, label, the right that the page needs).
_Links = tuple[tuple[str, str, Right], ...]
_MAIN_LINKS: _Links = (
    ("overview", "Overview", "view_endpoints"),
    ("tenants", "Tenants", "view_endpoints"),
    ("events", "Events", "view_events"),
    ("requests", "Requests", "view_requests"),
    ("erase-text", "Erase by text", "erase_text"),
)
_TENANT_LINKS: _Links = (
    ("home", "Endpoints", "view_endpoints"),
    ("events", "Events", "view_events"),
    ("requests", "Requests", "view_requests"),
    ("plan", "Plan and suspension", "view_endpoints"),
    ("usage", "Usage", "view_endpoints"),
    ("audit", "Audit log", "view_endpoints"),
    ("erase-tenant", "Erase", "erase_tenant"),
)
#: The portal's templates that the console extends.
_EXTENDED = {"event": "console/event"}


class ConsoleRequest(PageRequest):
    """A request for a page of the console.

    `member` is set once the visitor has been admitted as staff. Until then, a rendered page, such
    as an error page, shows no data.
    """

    paths = PATHS
    member: Member | None = None
    #: The tenant that the page is about, if it is about one.
    tenant: str | None = None

    @cached_property
    def root(self) -> str:
        return self._mounted_at

    @cached_property
    def cookies(self) -> Cookies:
        return Cookies(self.project, self.request, self.root, for_console=True)

    @cached_property
    def verdict(self) -> Verdict:
        return surveys.recent(self.hub).verdict

    def url(self, page: str, /, **values: str | None) -> str:
        """Return the URL of a console page.

        If that page is about a tenant and `values` names none, the current page's tenant is used.
        """
        defaults = {"account": None, "tenant": self.tenant if page in OF_A_TENANT else None}
        return super().url(page, **defaults | values)

    def first_url(self) -> str:
        """Return the URL of the first page that the member may open, or "" if there is none."""
        return next((link["url"] for link in self._links(_MAIN_LINKS, None)), "")

    def render(self, template: str, status: int = 200, **context: Any) -> WebResponse:
        """Render a template inside the console's layout.

        `template` is either "console/<name>", or a name with no slash for a portal template. The
        application's overrides of portal templates are ignored, since they are meant for customers.
        """
        template = _EXTENDED.get(template, template if "/" in template else f"portal/{template}")
        tenant_links = self._links(_TENANT_LINKS, self.tenant) if self.tenant else []
        is_of_tenant = any(link["is_current"] for link in tenant_links)
        common = {
            "layout": "webhook_batch/console/base.html",
            "urls": {
                "home": self.first_url(),
                "events": self.url("events", tenant=self.tenant),
                **{name: self.url(name) for name in ("stylesheet", "erase")},
            },
            "main_links": [
                link | {"is_current": link["is_current"] and not is_of_tenant}
                for link in self._links(_MAIN_LINKS, None)
            ],
            "tenant_links": tenant_links,
            "tenant": self.tenant,
            "suspension": self.suspension,
            "member": self.member,
            "may": dict.fromkeys(self.member.rights if self.member else (), True),
            "verdict": self.member and self.verdict,
            "product_name": self.settings.product_name or "",
        }
        body = self.project.render_original(f"webhook_batch/{template}.html", common | context)
        return WebResponse(status, body, {"Content-Type": "text/html; charset=utf-8"})

    def _links(self, links: _Links, tenant: str | None) -> list[dict[str, Any]]:
        return [
            {"url": self.url(page, tenant=tenant), "label": label, "is_current": page == self.page}
            for page, label, right in links
            if self.member and right in self.member.rights
        ]
