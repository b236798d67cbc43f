"""An OAuth2 token server."""

import base64
import json
from urllib.parse import parse_qsl, unquote_plus

from celery_webhook_batch.testing import Receiver, Reply

CLIENT_ID, CLIENT_SECRET = "shop 1", "s3cr:t&hunter2"


class TokenServer(Receiver):
    def __init__(self, lifetime=3600, knows_basic=True):
        super().__init__(verify=False, respond=self._answer)
        self.lifetime, self.knows_basic, self.tokens = lifetime, knows_basic, []
        self.client = {"token_url": f"{self.url}/token", "scope": "hooks write"}
        self.client |= {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}

    def _answer(self, request):
        form = dict(parse_qsl(request.body.decode()))
        pair = [form.get("client_id"), form.get("client_secret")]
        if self.knows_basic and (basic := request.headers.get("authorization")):
            pair = list(map(unquote_plus, base64.b64decode(basic[6:]).decode().split(":")))
        if [*pair, form["grant_type"], form["scope"]] != [
            *(CLIENT_ID, CLIENT_SECRET, "client_credentials", "hooks write")
        ]:
            return Reply(401, json.dumps({"error": "invalid_client", "echo": pair}))
        self.tokens.append(f"token-number-{len(self.tokens)}")
        answer = {"padding": "x" * 20_000, "access_token": self.tokens[-1]}
        return Reply(200, json.dumps({**answer, "expires_in": str(self.lifetime)}), delay=0.05)

    def guard(self, request):
        """The `respond` of an endpoint that takes only the latest token."""
        given = request.headers.get("authorization")
        return 200 if given == f"Bearer {self.tokens[-1]}" else Reply(401, f"bad: {given}")
