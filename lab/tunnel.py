"""An HTTP CONNECT server that leads only to loopback ports.

Endpoints may not be loopback addresses, so pods get addresses in 192.0.2.0/24, and the API server dials them through
this. No packet is ever sent to those addresses.
"""

import contextlib
import select
import socket
import socketserver


def splice(client: socket.socket, server: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while True:
            for ready in select.select([client, server], [], [])[0]:
                if not (data := ready.recv(1 << 18)):
                    return
                (server if ready is client else client).sendall(data)


def connect_handler(routes: dict[str, int], targets: list[str] | None = None) -> type[socketserver.BaseRequestHandler]:
    """`routes` maps `HOST:PORT` to a loopback port. Anything else is refused."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            target = self.rfile.readline().decode().split()[1]
            while self.rfile.readline().strip():
                pass
            if targets is not None:
                targets.append(target)
            try:
                backend = socket.create_connection(("127.0.0.1", routes[target]))
            except (KeyError, OSError):
                self.wfile.write(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")
                return
            with backend:
                backend.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                splice(self.connection, backend)

    return Handler


class UnixServer(socketserver.ThreadingUnixStreamServer):
    request_queue_size = 128


class TcpServer(socketserver.ThreadingTCPServer):
    request_queue_size = 128
