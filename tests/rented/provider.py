"""An OIDC provider on loopback: a token endpoint for client credentials, and its public key."""

import base64
import json
import math
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from app.demo.local.ports import LOOPBACK

SECRET, AUDIENCE, ISSUER = "s3cret +/:&=", "kafka", "provider"


class Provider(ThreadingHTTPServer):
    """Any client with SECRET gets a token in its own name."""

    def __init__(self):
        super().__init__((LOOPBACK, 0), _Handler)
        self.url = f"http://{LOOPBACK}:{self.server_port}"
        self.key = rsa.generate_private_key(65537, 2048)
        self.lives = {}  # Of a client's tokens, in seconds.
        self.by_form = set()  # The clients that may not log in with a header.
        self.issued = Counter()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def auth(self, client, **more):
        """A config's `kafka.auth`."""
        login = {"token_url": f"{self.url}/token", "client_id": client, "client_secret": SECRET}
        return {"mechanism": "OAUTHBEARER", **login, "audience": AUDIENCE, **more}

    def keys(self):
        modulus = _text(self.key.public_key().public_numbers().n.to_bytes(256))
        return {"keys": [{"kty": "RSA", "kid": "1", "alg": "RS256", "n": modulus, "e": "AQAB"}]}

    def token(self, client, audience):
        self.issued[client] += 1
        now, life_s = time.time(), self.lives.get(client, 3600)
        claims = {"sub": client, "iss": ISSUER, "aud": audience, "iat": int(now)}
        parts = {"alg": "RS256", "kid": "1"}, claims | {"exp": math.ceil(now) + life_s}
        signed = ".".join(_text(json.dumps(part).encode()) for part in parts)
        signature = self.key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256())
        return {"access_token": f"{signed}.{_text(signature)}", "expires_in": life_s}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(200, self.server.keys())

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        client, secret = form.get("client_id"), form.get("client_secret")
        if header := self.headers["Authorization"]:
            client, secret = map(unquote_plus, base64.b64decode(header[6:]).decode().split(":"))
            secret = None if client in self.server.by_form else secret
        if (form["grant_type"], secret) == ("client_credentials", SECRET):
            self._answer(200, self.server.token(client, form["audience"]))
        else:
            self._answer(401, {"error": "invalid_client", "error_description": f"not {secret}"})

    def _answer(self, status, content):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass


def _text(raw):
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")
