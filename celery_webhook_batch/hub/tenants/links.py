"""Portal links: the access that a link grants, and the portal's public path."""

import json
import re
import time
from collections.abc import Iterable
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from ...config import parsing
from ...errors import InvalidEvent
from .access import Access, clean_actor

_LANGUAGE = "/[a-z]{2}(?:-[A-Za-z]+)*"
#: The most bytes of JSON in a link. In base64, with the holder and the signature, that fits both a
#: cookie and the request line that web servers accept, each of which has about 4,090 bytes.
_LONGEST_GRANT = 2700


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
    actor: str | None = None
    event_types: tuple[str, ...] | None = None

    @classmethod
    def of(
        cls,
        tenant: Any,
        expires: object,
        read_only: object,
        language: object = None,
        actor: object = None,
        event_types: Iterable[str] | None = None,
    ) -> "Grant":
        """Validate the arguments of `portal_link`, and build a grant that starts now.

        If `tenant` is an `Access`, the grant never allows more than that access does.
        """
        given = tenant if isinstance(tenant, Access) else Access(tenant)
        if event_types is not None and given.event_types is not None:
            raise InvalidEvent("Give event_types either in the Access or to the link, not to both.")
        access = Access(
            given.tenant,
            clean_actor(actor) or given.actor,
            parsing.named("read_only", parsing.boolean, read_only) or given.read_only,
            given.event_types if event_types is None else event_types,
        )
        now, has_language = time.time(), not parsing.is_blank(language)
        grant = cls(
            access.tenant,
            now + parsing.named("expires", parsing.seconds, expires),
            access.read_only,
            holder="",
            language=parsing.named("language", parsing.language_tag, language)
            if has_language
            else None,
            made=now,
            actor=access.actor,
            event_types=access.event_types,
        )
        size = len(json.dumps(grant, ensure_ascii=False, separators=(",", ":")).encode())
        if size > _LONGEST_GRANT:
            raise InvalidEvent(
                f"The link would not fit in a cookie: its tenant, actor and event types take "
                f"{size:,} bytes, and the limit is {_LONGEST_GRANT:,}. Use a pattern such as "
                "order.*, or return the Access from the function in webhook_batch_portal_tenant."
            )
        return grant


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
