"""Portal links: the access that a link grants, and the portal's public path."""

import re
import time
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from ...config import parsing
from ..endpoints.validation import tenant_argument

_LANGUAGE = "/[a-z]{2}(?:-[A-Za-z]+)*"


class Grant(NamedTuple):
    """The access to one tenant's portal that a signed link or its session cookie carries."""

    tenant: str
    #: When the link expires, as a Unix time.
    ends: float
    read_only: bool
    #: Set only in the session cookie: who was signed in when the link was opened, if anyone.
    holder: str
    language: str | None
    #: When the link was created, as a Unix time.
    made: float

    @classmethod
    def of(
        cls, tenant: object, expires: object, read_only: object, language: object = None
    ) -> "Grant":
        """Validate the arguments of `portal_link`, and build a grant that starts now."""
        now, has_language = time.time(), not parsing.is_blank(language)
        return cls(
            tenant_argument(tenant),
            now + parsing.named("expires", parsing.seconds, expires),
            parsing.named("read_only", parsing.boolean, read_only),
            holder="",
            language=parsing.named("language", parsing.language_tag, language)
            if has_language
            else None,
            made=now,
        )


def public_root(mount_path: str, portal_url: str | None) -> str:
    """Return the portal's path as a browser sees it, given the path at which it is mounted.

    A reverse proxy may strip a prefix before the request reaches `mount_path`. The setting
    `portal_url` is the public URL, so the prefix is taken from there. The language codes in
    `portal_url` and `mount_path` may differ, as under Django's `i18n_patterns`. If `portal_url`
    otherwise does not end with `mount_path`, it refers to a portal mounted elsewhere, and
    `mount_path` is returned unchanged.
    """
    configured = urlsplit(portal_url or "").path
    if unquote(configured).endswith(unquote(mount_path)):
        return configured
    if after_language := re.fullmatch(f"{_LANGUAGE}(/.*)", mount_path):
        prefix = re.fullmatch(f"(.*){_LANGUAGE}{re.escape(after_language[1])}", configured)
        return prefix[1] + mount_path if prefix else mount_path
    return mount_path
