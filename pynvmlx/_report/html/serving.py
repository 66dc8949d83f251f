"""Serve one page on the loopback address, to whoever has its token.

Every user of a login node can reach that address, so the token is all that keeps the page private.
"""

import errno
import hmac
import os
import secrets
import socketserver
import sys
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from pynvmlx._base.errors import Error

#: Returns the page, and after how many seconds the browser is to load it again, if at all.
PageSource = Callable[[], tuple[bytes, int | None]]

DEFAULT_PORT = 9001
_HOST = "127.0.0.1"
_REFUSAL = b"Open the whole address that `pynvmlx view` printed, with its token.\n"
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class _Handler(BaseHTTPRequestHandler):
    server: "Server"
    timeout = 30

    def do_GET(self) -> None:
        body = memoryview(self._begin())
        for first in range(0, len(body), 2**16):  # The timeout is for one write.
            self.wfile.write(body[first : first + 2**16])

    def do_HEAD(self) -> None:
        self._begin()

    def _begin(self) -> bytes:
        is_allowed = hmac.compare_digest(self.path.encode(), self.server.path.encode())
        body, refresh_s = self.server.page() if is_allowed else (_REFUSAL, None)
        self.send_response(HTTPStatus.OK if is_allowed else HTTPStatus.FORBIDDEN)
        kind = f"text/{'html' if is_allowed else 'plain'}; charset=utf-8"
        for header in (_HEADERS | {"Content-Type": kind, "Content-Length": str(len(body))}).items():
            self.send_header(*header)
        if refresh_s:
            self.send_header("Refresh", str(refresh_s))
        self.end_headers()
        return body

    def version_string(self) -> str:
        return "pynvmlx"

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, because a request holds the token or untrusted text."""


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    # On Windows it would let another user listen on the same port.
    allow_reuse_address = os.name == "posix"

    def __init__(self, page: PageSource, port: int) -> None:
        super().__init__((_HOST, port), _Handler)
        self.page, self.path = page, f"/?token={secrets.token_urlsafe(24)}"
        self.port: int = self.server_address[1]
        self.address = f"http://{_HOST}:{self.port}{self.path}"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], OSError):  # A browser may hang up at any time.
            super().handle_error(request, client_address)


def listen(page: PageSource, port: int | None) -> Server:
    """Start a server. Without a port, use the default one, or a free one if that is taken."""
    try:
        return Server(page, DEFAULT_PORT if port is None else port)
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return listen(page, 0)
        raise Error(
            f"Cannot listen on port {DEFAULT_PORT if port is None else port}: {error.strerror}. "
            "Choose another with --port; 0 takes a free one."
        ) from None
