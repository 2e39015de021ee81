"""An HTTP receiver on loopback that keeps what it is sent."""

import json
import ssl
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    time: float
    path: str
    headers: object
    body: bytes
    status: int = 200

    @property
    def json(self):
        return json.loads(self.body)


class Receiver:
    """Set `answer` to a function from a request to a status, or to (status, headers, body)."""

    def __init__(self, tls=None):
        self.requests = []
        self.answer = lambda request: 200
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.address}/in"
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls["cert"], tls["key"])
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def accepted(self, path=""):
        return [r for r in self.requests if r.status == 200 and r.path.startswith(path)]

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _handler(receiver):
        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            wbufsize = -1

            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"] or 0))
                request = Request(time.monotonic(), self.path, self.headers, body)
                answer = receiver.answer(request)
                request.status, headers, reply = (
                    (answer, {}, b"") if type(answer) is int else answer
                )
                receiver.requests.append(request)
                self.send_response(request.status)
                for name, value in (headers | {"Content-Length": len(reply)}).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(reply)

            do_GET = do_POST

            def log_message(self, *_):
                pass

        return Handler
