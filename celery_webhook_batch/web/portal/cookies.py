"""The portal's cookies: a link's token and language, a nonce for CSRF tokens, and flash messages.

With these cookies, an application needs no sessions and no CSRF protection of its own.
"""

import secrets
from collections.abc import Container
from functools import cached_property
from http.cookies import Morsel
from typing import Any

from .. import signing
from ..http_messages import Project, WebRequest

VISIT = "webhook_portal"
#: Holds the language of the last link, for the pages that are shown after the link's visit ends.
LANGUAGE = "webhook_portal_language"
#: In seconds. A note is meant for the very next page.
_NOTE_LIFETIME = 60


class _Partitioned(Morsel[str]):
    """A cookie with the `Partitioned` attribute.

    When another site embeds the portal in an iframe, a browser may keep only cookies that have this
    attribute. Python's `Morsel` supports the attribute only from 3.14.
    """

    def OutputString(self, attrs: Container[str] | None = None) -> str:
        return f"{super().OutputString(attrs)}; Partitioned"


class Cookies:
    """Reads the portal's cookies from one request, and collects the cookies for its response."""

    def __init__(
        self, project: Project, request: WebRequest, path: str, *, for_console: bool = False
    ) -> None:
        """Create the cookies for the pages below `path`.

        The console's cookies have names of their own, and ignore the portal's settings.
        """
        self._request, self._path, self._project = request, path, project
        settings, prefix = project.hub.settings, "webhook_console" if for_console else VISIT
        self._forms_name, self._notes_name = f"{prefix}_forms", f"{prefix}_notes"
        is_on_https = not for_console and (settings.portal_url or "").startswith("https:")
        self._is_secure = request.is_secure or is_on_https
        # A browser sends `Sec-Fetch-Site` only where it accepts secure cookies. That holds even if
        # a proxy makes the request look like plain HTTP.
        takes_secure = self._is_secure or "sec-fetch-site" in request.headers
        self._is_for_frames = (
            bool(settings.portal_frame_ancestors) and takes_secure and not for_console
        )
        self._nonce = request.cookies.get(self._forms_name)
        self.to_set: dict[str, Morsel[str]] = {}

    @cached_property
    def _keys(self) -> list[str]:
        """The keys that sign the cookies.

        They are read only when first needed. If none are configured, the error page that says so
        can therefore still be shown.
        """
        return self._project.keys()

    def set(self, name: str, value: str, seconds: int | None = None) -> None:
        """Set a cookie in the response. `seconds=0` deletes it; `None` makes a session cookie."""
        cookie = self.to_set[name] = _Partitioned() if self._is_for_frames else Morsel[str]()
        cookie.set(name, value, value)
        cookie["path"], cookie["httponly"] = self._path, True
        cookie["samesite"] = "None" if self._is_for_frames else "Lax"
        cookie["secure"] = self._is_secure or self._is_for_frames
        cookie["max-age"] = "" if seconds is None else seconds

    def form_token(self, account: str) -> str:
        """Return the CSRF token for a form, and set the cookie that it depends on if there is none.

        The token is valid only for this browser and this account, so that an old tab cannot act for
        another account.
        """
        if not self._nonce:
            self._nonce = secrets.token_urlsafe(16)
            self.set(self._forms_name, self._nonce)
        return signing.signer(self._keys, "form").get_signature(f"{account}:{self._nonce}").decode()

    def is_form_token(self, token: str, account: str) -> bool:
        signer = signing.signer(self._keys, "form")
        return bool(self._nonce) and signer.verify_signature(f"{account}:{self._nonce}", token)

    def leave_note(self, account: str, note: dict[str, Any]) -> None:
        """Store a flash message in a signed cookie, for the next page to show.

        The signature includes `account`, so a page of a different account does not show the
        message.
        """
        self.set(
            self._notes_name, signing.dumps(self._keys, f"note.{account}", note), _NOTE_LIFETIME
        )

    def take_note(self, account: str) -> dict[str, Any] | None:
        """Return the flash message from the request's cookie, and delete the cookie.

        Return `None` if there is no message, or if the message was signed for a different
        `account`.
        """
        if not (token := self._request.cookies.get(self._notes_name)):
            return None
        self.set(self._notes_name, "", 0)
        note: dict[str, Any] | None = signing.loads(self._keys, f"note.{account}", token)
        return note
