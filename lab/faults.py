"""A proxy on loopback that passes requests on to a real server, except those that it is told to spoil."""

import contextlib
import json
import socket
import ssl
import struct
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler

import urllib3

from lab.control_plane import TOKENS, ControlPlane
from lab.monitoring import PageServer
from lab.processes import serve


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def begin(self, status: int, length: int | None, **headers: str) -> None:
        self.send_response(status)
        for name, value in (headers | ({} if length is None else {"Content_Length": str(length)})).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def reply(self, status: int, body: bytes = b"", **headers: str) -> None:
        self.begin(status, len(body), **headers)
        self.wfile.write(body)

    def log_message(self, *args: object) -> None:
        pass


Fault = Callable[[Handler, bytes], None]
"""Answers in place of the server, given the body that the server sent."""


def stall(handler: Handler, body: bytes) -> None:
    handler.rfile.read()


def silence(handler: Handler, body: bytes) -> None:
    """Accepts a watch, and then neither sends anything nor closes it."""
    handler.begin(200, None, Content_Type="application/json", Transfer_Encoding="chunked")
    handler.rfile.read()


def drip(handler: Handler, body: bytes) -> None:
    handler.begin(200, len(body) + 10**6)
    while True:
        handler.wfile.write(b" ")
        time.sleep(0.2)


def reset(handler: Handler, body: bytes) -> None:
    handler.begin(200, len(body))
    handler.wfile.write(body[: len(body) // 2])
    handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    handler.close_connection = True


def endless(handler: Handler, body: bytes) -> None:
    handler.begin(200, None)
    while True:
        handler.wfile.write(b" " * 2**20)


def status(code: int, **headers: str) -> Fault:
    return lambda handler, _: handler.reply(code, json.dumps({"message": f"injected {code}"}).encode(), **headers)


def login_page(handler: Handler, body: bytes) -> None:
    handler.reply(200, b"<!DOCTYPE html><title>Sign in</title>", Content_Type="text/html")


def rewritten(change: Callable[[dict], object]) -> Fault:
    def fault(handler: Handler, body: bytes) -> None:
        change(document := json.loads(body))
        handler.reply(200, json.dumps(document).encode())

    return fault


class Proxy:
    """It speaks TLS with the API server's certificate. `choose` gives the fault for a request's path, or None.

    A watch is passed on as a stream, and only after `choose` has returned, so a test can hold one back.
    """

    def __init__(self, plane: ControlPlane, upstream: str, stack: contextlib.ExitStack, prefix: str = "") -> None:
        self.choose: Callable[[str], Fault | None] = lambda path: None
        self.requests: list[dict[str, str]] = []
        proxy, pool = self, urllib3.PoolManager(ca_certs=str(plane.authority.certificate), maxsize=16)

        class Forwarder(Handler):
            def do_GET(self) -> None:
                proxy.requests.append({"path": self.path, **self.headers})
                if not self.path.startswith(prefix):
                    return self.reply(404)
                headers = {"Accept": self.headers.get("Accept", "*/*"), "Authorization": f"Bearer {TOKENS['admin']}"}
                url = upstream + self.path.removeprefix(prefix)
                if "watch=true" in self.path:
                    return self.watch(url, headers)
                real = pool.request("GET", url, headers=headers)
                if fault := proxy.choose(self.path):
                    return fault(self, real.data)
                return self.reply(real.status, real.data, Content_Type=real.headers.get("Content-Type", ""))

            def watch(self, url: str, headers: dict[str, str]) -> None:
                if fault := proxy.choose(self.path):
                    return fault(self, b"")
                with pool.request("GET", url, headers=headers, preload_content=False) as real:
                    self.begin(real.status, None, Content_Type="application/json", Transfer_Encoding="chunked")
                    for chunk in real.stream():
                        self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
                return self.wfile.write(b"0\r\n\r\n")

        server, context = PageServer(("127.0.0.1", 0), Forwarder), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*plane.serving_pair)
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        self.url = f"https://127.0.0.1:{serve(server, stack).server_port}{prefix}"
