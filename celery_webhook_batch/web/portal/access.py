"""Decides who may use the portal, and as which tenant.

A customer gets in through the application's own login (the setting `portal_tenant`) or through a
signed link, whose token is then kept in a cookie. All tabs of a browser share their cookies, so
each address also carries a tenant mark: a short digest of the tenant, as `?account=`.
"""

import time

from ...base.language import tr
from ...hub.records import digest
from ...hub.tenants.access import Access
from ...hub.tenants.links import Grant
from .. import signing
from ..http_messages import WebResponse, is_nobody
from .cookies import LANGUAGE, VISIT
from .page_request import PageRequest
from .paths import PATHS
from .visit import Visit


def link_of(page_request: PageRequest, page: str) -> Grant | None:
    """Return the access that the request's portal link gives, or `None` if it has no valid link.

    The link's token is in the query on the page "enter", and in a cookie on every other page. This
    does not check whether the link has been revoked.
    """
    return signing.grant_of(page_request.project.keys(), _token_of(page_request, page))


def last_link_language(page_request: PageRequest, page: str) -> str | None:
    """Return the language of the last portal link that the browser opened, even if it expired."""
    in_token = signing.language_of(page_request.project.keys(), _token_of(page_request, page))
    return in_token or page_request.request.cookies.get(LANGUAGE)


def admit(page_request: PageRequest, link: Grant | None) -> Visit | None:
    """Return a `Visit` if a portal link or the application's login gives access, or else `None`.

    If both give access, the link is used, unless the page's URL names the login's tenant and the
    link is for another tenant. A link is valid only while the signed-in user is the same as when
    the link was opened.
    """
    login, person = _signed_in(page_request)
    tenant, is_own = login and login.tenant, bool(login and link and login.tenant == link.tenant)
    if tenant and not is_own and page_request.tenant_mark == _mark_of(tenant):
        link = None  # The link was opened in another tab. This tab stays with the login.
    if link and link.holder == person and not _is_revoked(page_request, link):
        actor = link.actor or (login.actor if login and is_own else None)
        access = Access(link.tenant, actor, link.read_only, link.event_types)
        return Visit(page_request, access, person, by_link=True)
    return Visit(page_request, login, person, by_link=False) if login else None


def is_forged(page_request: PageRequest, account: str) -> bool:
    """Return whether a POST is cross-site, or lacks this browser's CSRF token for `account`."""
    is_cross_site = page_request.request.headers.get("sec-fetch-site") in (
        "cross-site",
        "same-site",
    )
    return is_cross_site or not page_request.cookies.is_form_token(
        page_request.form.last("form_token"), account
    )


def check_tenant_mark(visit: Visit, page: str) -> WebResponse | None:
    """Check that the page's URL is for the visit's tenant, and return `None` if it may be shown.

    The query parameter `account` holds a digest of the tenant. If the digest is another tenant's,
    return an error page. If a browser's GET lacks the parameter, return a redirect that adds it.
    """
    page_request, tenant = visit.page_request, visit.service.tenant
    asked_for, mark = page_request.tenant_mark, _mark_of(tenant)
    if asked_for and asked_for != mark:
        return page_request.render(
            "other_account",
            409,
            text=tr(
                "This browser now has the webhooks of {tenant} open, perhaps from another tab. "
                "Nothing was changed. To go on here, open the webhooks again from the account "
                "that you were using.",
                tenant=tenant,
            ),
            answer=tr("Open {other}", other=tenant),
            link=page_request.url("home", account=mark),
        )
    page_request.tenant_mark = mark
    if (
        asked_for
        or page_request.is_post
        or "text/html" not in page_request.request.headers.get("accept", "")
    ):
        return None
    # Put the mark in the address bar. Otherwise a reload would show whichever tenant is open then.
    query = {name: page_request.query.last(name) for name in page_request.query}
    return page_request.redirect(
        page_request.url(page, **query | page_request.request.path_values(PATHS[page]))
    )


def no_access_page(page_request: PageRequest) -> WebResponse:
    """Return the 403 page for someone who has neither a login nor a valid link."""
    text = tr(
        "You are not signed in, or your link is no longer valid. "
        "Open this page from your account again."
    )
    return page_request.error_page(403, tr("No access"), text, may_go_home=False)


def stale_form_page(page_request: PageRequest) -> WebResponse:
    """Return the 403 page for a POST that failed the check against forged requests."""
    text = tr("That page was out of date, or was another account's. Open it again.")
    return page_request.error_page(403, tr("Nothing was changed"), text)


def enter(page_request: PageRequest) -> WebResponse:
    """Handle a portal link: move its token from the URL into a cookie, and redirect home.

    A user who is signed in as another tenant must first confirm the switch. Inside an iframe, an
    extra redirect checks that the browser kept the cookie.
    """
    link, (login, person) = link_of(page_request, "enter"), _signed_in(page_request)
    if link is None or _is_revoked(page_request, link):
        return no_access_page(page_request)
    token, account = page_request.query.last("token"), digest("enter", person)
    home = page_request.url("home", account=_mark_of(link.tenant))
    if page_request.is_post and is_forged(page_request, account):
        return stale_form_page(page_request)
    if "again" in page_request.query:
        if VISIT in page_request.request.cookies:
            return page_request.redirect(home)
        return page_request.render("no_cookies", link=page_request.url("enter", token=token))
    if login and login.tenant != link.tenant and not page_request.is_post:
        return page_request.render(
            "switch",
            question=tr(
                "You are signed in as {own}, and this link opens the webhooks of {other}.",
                own=login.tenant,
                other=link.tenant,
            ),
            answer=tr("Open {other}", other=link.tenant),
            form_token=page_request.cookies.form_token(account),
        )
    cookie_token = signing.token_of(page_request.project.keys(), link._replace(holder=person))
    page_request.cookies.set(VISIT, cookie_token, int(link.ends - time.time()) + 1)
    if link.language:
        page_request.cookies.set(LANGUAGE, link.language)
    elif LANGUAGE in page_request.request.cookies:
        page_request.cookies.set(LANGUAGE, "", 0)
    if page_request.request.headers.get("sec-fetch-dest") == "iframe":
        # A browser may refuse all cookies in a frame.
        return page_request.redirect(page_request.url("enter", token=token, again="1"))
    return page_request.redirect(home)


def leave(visit: Visit) -> WebResponse:
    """End a visit that began with a link, by deleting its cookie."""
    visit.page_request.cookies.set(VISIT, "", 0)
    return redirect_after_leaving(visit.page_request)


def redirect_after_leaving(page_request: PageRequest) -> WebResponse:
    return page_request.redirect(page_request.url("left", account=None))


def left(page_request: PageRequest) -> WebResponse:
    """Show the page that tells a visitor that they have left the portal.

    A visitor who still has access is redirected to the portal's home page instead.
    """
    if admit(page_request, link_of(page_request, "left")):
        return page_request.redirect(page_request.url("home", account=None))
    text = tr("You can close this page. To come back, open the webhooks from your account again.")
    return page_request.render("refusal", title=tr("You have left"), text=text)


def _token_of(page_request: PageRequest, page: str) -> str:
    if page == "enter":
        return page_request.query.last("token")
    return page_request.request.cookies.get(VISIT, "")


def _mark_of(tenant: str) -> str:
    """Return the short digest that stands for the tenant in the portal's addresses."""
    return digest("account", tenant)[:12]


def _is_revoked(page_request: PageRequest, link: Grant) -> bool:
    return page_request.project.service(link.tenant).is_revoked(link.made)


def _signed_in(page_request: PageRequest) -> tuple[Access | None, str]:
    """Return the `Access` of the user who is signed in to the application, and a hash of that user.

    The `Access` comes from the function in the setting `portal_tenant`, and is `None` if that
    function finds no tenant. The hash shows whether somebody else has signed in since an earlier
    request. It is "" if nobody is signed in.
    """
    find_tenant = page_request.settings.portal_tenant
    result = page_request.request.call_with_request(find_tenant) if find_tenant else None
    login = None if is_nobody(result) else page_request.project.service(result).access
    user = page_request.request.user()
    if login is None:
        return None, "" if user is None else digest("", str(user))
    # Without a user or an actor, only the rights can show that somebody else has signed in.
    types = login.event_types and sorted(login.event_types)
    rights = f"read-only {types}" if login.read_only else None
    return login, digest(login.tenant, str(user), *filter(None, [login.actor, rights]))
