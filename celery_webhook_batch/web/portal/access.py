"""Who may come in: by the project's own login, or by a link."""

import time

from ...base.language import tr
from ...hub.records import digest
from ...hub.tenants.links import Grant
from .. import signing
from ..http_messages import WebResponse, is_nobody
from .cookies import VISIT
from .paths import PATHS
from .visit import Screen, Visit


def link_of(screen: Screen, page: str) -> Grant | None:
    """The link that is being followed, or else the one that was. It may have been withdrawn."""
    token = screen.query.one("token") if page == "enter" else screen.request.cookies.get(VISIT, "")
    return signing.grant_of(screen.project.keys(), token)


def admit(screen: Screen, link: Grant | None) -> Visit | None:
    tenant, person = _signed_in(screen)
    if tenant and link and link.tenant != tenant and screen.tenant_mark == _mark_of(tenant):
        link = None  # The link was opened in another tab. This one stays with the person's login.
    if link and link.holder == person and not _is_revoked(screen, link):
        return Visit(screen, link.tenant, person, read_only=link.read_only, by_link=True)
    return Visit(screen, tenant, person, read_only=False, by_link=False) if tenant else None


def is_forged(screen: Screen, account: str) -> bool:
    """Whether a POST comes from anywhere but a page that this browser got for this account."""
    is_cross_site = screen.request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
    return is_cross_site or not screen.cookies.is_form_token(screen.form.one("form_token"), account)


def keep_to_tenant(visit: Visit, page: str) -> WebResponse | None:
    """Return what to answer in place of the page, if its address is not for the visit's tenant."""
    screen, tenant = visit.screen, visit.service.tenant
    asked_for, mark = screen.tenant_mark, _mark_of(tenant)
    if asked_for and asked_for != mark:
        return screen.render(
            "other_account",
            409,
            text=tr(
                "This browser now has the webhooks of {tenant} open, perhaps from another tab. "
                "Nothing was changed. To go on here, open the webhooks again from the account "
                "that you were using.",
                tenant=tenant,
            ),
            answer=tr("Open {other}", other=tenant),
            link=screen.url("home", account=mark),
        )
    screen.tenant_mark = mark
    if asked_for or screen.is_post or "text/html" not in screen.request.headers.get("accept", ""):
        return None
    # A browser gets the mark into its address bar, or a reload would show whichever tenant is open.
    query = {name: screen.query.one(name) for name in screen.query}
    return screen.redirect(screen.url(page, **query | screen.request.values_in(PATHS[page])))


def no_entry(screen: Screen) -> WebResponse:
    text = tr(
        "You are not signed in, or your link is no longer valid. "
        "Open this page from your account again."
    )
    return screen.refuse(403, tr("No access"), text, may_go_home=False)


def stale_form(screen: Screen) -> WebResponse:
    text = tr("That page was out of date, or was another account's. Open it again.")
    return screen.refuse(403, tr("Nothing was changed"), text)


def enter(screen: Screen) -> WebResponse:
    """Moves a link's token into a cookie, out of the address bar."""
    link, (tenant, person) = link_of(screen, "enter"), _signed_in(screen)
    if link is None or _is_revoked(screen, link):
        return no_entry(screen)
    token, account = screen.query.one("token"), digest("enter", person)
    home = screen.url("home", account=_mark_of(link.tenant))
    if screen.is_post and is_forged(screen, account):
        return stale_form(screen)
    if "again" in screen.query:
        if VISIT in screen.request.cookies:
            return screen.redirect(home)
        return screen.render("no_cookies", link=screen.url("enter", token=token))
    if tenant not in (None, link.tenant) and not screen.is_post:
        return screen.render(
            "switch",
            question=tr(
                "You are signed in as {own}, and this link opens the webhooks of {other}.",
                own=tenant,
                other=link.tenant,
            ),
            answer=tr("Open {other}", other=link.tenant),
            form_token=screen.cookies.form_token(account),
        )
    own = signing.token_of(screen.project.keys(), link._replace(holder=person))
    screen.cookies.set(VISIT, own, int(link.ends - time.time()) + 1)
    if screen.request.headers.get("sec-fetch-dest") == "iframe":  # It may refuse any cookie there.
        return screen.redirect(screen.url("enter", token=token, again="1"))
    return screen.redirect(home)


def leave(visit: Visit) -> WebResponse:
    visit.screen.cookies.set(VISIT, "", 0)
    return visit.redirect(visit.url("home", account=None))


def _mark_of(tenant: str) -> str:
    return digest("account", tenant)[:12]


def _is_revoked(screen: Screen, link: Grant) -> bool:
    return screen.project.service(link.tenant).is_revoked(link.made)


def _signed_in(screen: Screen) -> tuple[str | None, str]:
    """The tenant that the project's own login gives, and a mark of who is signed in."""
    find_tenant = screen.settings.portal_tenant
    found = screen.request.ask(find_tenant) if find_tenant else None
    tenant = None if is_nobody(found) else screen.project.service(found).tenant
    user = screen.request.user()
    return tenant, "" if tenant is None and user is None else digest(tenant or "", str(user))
