"""The portal's cookies: the visit that a link began, a token for forms, and notes to show once.

With these a project needs no sessions, and no protection of its own against cross-site requests.
"""

import secrets
from collections.abc import Container
from http.cookies import Morsel
from typing import Any

from .. import signing
from ..http_messages import Project, WebRequest

VISIT, _FORMS, _NOTES = "webhook_portal", "webhook_portal_forms", "webhook_portal_notes"
#: In seconds. Notes are for the page that follows at once.
_NOTES_LAST = 60


class _Partitioned(Morsel[str]):
    """The one kind that a browser keeps in another site's frame. Python knows it from 3.14."""

    def OutputString(self, attrs: Container[str] | None = None) -> str:
        return f"{super().OutputString(attrs)}; Partitioned"


class Cookies:
    def __init__(self, project: Project, request: WebRequest, path: str) -> None:
        self._request, self._path, self._keys = request, path, project.keys()
        settings = project.hub.settings
        self._is_secure = request.is_secure or (settings.portal_url or "").startswith("https:")
        # A browser sends that header only where it takes a secure cookie, whatever a proxy says.
        takes_secure = self._is_secure or "sec-fetch-site" in request.headers
        self._is_for_frames = bool(settings.portal_frame_ancestors) and takes_secure
        self._nonce = request.cookies.get(_FORMS)
        self.to_set: dict[str, Morsel[str]] = {}

    def set(self, name: str, value: str, seconds: int | None = None) -> None:
        """With 0 seconds, it is deleted."""
        cookie = self.to_set[name] = _Partitioned() if self._is_for_frames else Morsel[str]()
        cookie.set(name, value, value)
        cookie["path"], cookie["httponly"] = self._path, True
        cookie["samesite"] = "None" if self._is_for_frames else "Lax"
        cookie["secure"] = self._is_secure or self._is_for_frames
        cookie["max-age"] = "" if seconds is None else seconds

    def form_token(self, account: str) -> str:
        """It holds for this browser and this account, so an old tab cannot act for another."""
        if not self._nonce:
            self._nonce = secrets.token_urlsafe(16)
            self.set(_FORMS, self._nonce)
        return signing.signer(self._keys, "form").get_signature(f"{account}:{self._nonce}").decode()

    def is_form_token(self, token: str, account: str) -> bool:
        signer = signing.signer(self._keys, "form")
        return bool(self._nonce) and signer.verify_signature(f"{account}:{self._nonce}", token)

    def leave_note(self, account: str, note: dict[str, Any]) -> None:
        self.set(_NOTES, signing.dumps(self._keys, f"note.{account}", note), _NOTES_LAST)

    def take_note(self, account: str) -> dict[str, Any] | None:
        if not (token := self._request.cookies.get(_NOTES)):
            return None
        self.set(_NOTES, "", 0)
        note: dict[str, Any] | None = signing.loads(self._keys, f"note.{account}", token)
        return note
