"""An OAuth2 token server."""

import base64
import json
from urllib.parse import parse_qsl, unquote_plus

from celery_webhook_batch.testing import Receiver, Reply

CLIENT_ID, CLIENT_SECRET = "shop 1", "a+b/c=:t&hunter2"


class TokenServer(Receiver):
    """It takes the secret in one `way`: basic, raw (Basic that it does not decode) or body."""

    def __init__(self, lifetime=3600, way="basic", refusal=401):
        super().__init__(verify=False, respond=self._answer)
        self.lifetime, self.way, self.refusal, self.tokens = lifetime, way, refusal, []
        self.client = {"token_url": f"{self.url}/token", "scope": "hooks write"}
        self.client |= {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}

    def _answer(self, request):
        form = dict(parse_qsl(request.body.decode()))
        pair = base64.b64decode(request.headers.get("authorization", "")[6:]).decode().split(":", 1)
        if self.way == "basic":
            pair = list(map(unquote_plus, pair))
        elif self.way == "body":
            pair = [form.get("client_id"), form.get("client_secret")]
        if [*pair, form["grant_type"], form["scope"]] != [
            *(CLIENT_ID, CLIENT_SECRET, "client_credentials", "hooks write")
        ]:
            return Reply(self.refusal, json.dumps({"error": "invalid_client", "echo": pair}))
        self.tokens.append(f"token-number-{len(self.tokens)}")
        answer = {"padding": "x" * 20_000, "access_token": self.tokens[-1]}
        return Reply(200, json.dumps({**answer, "expires_in": str(self.lifetime)}), delay=0.05)

    def guard(self, request):
        """The `respond` of an endpoint that takes only the latest token."""
        given = request.headers.get("authorization")
        return 200 if given == f"Bearer {self.tokens[-1]}" else Reply(401, f"bad: {given}")
