"""A slow link to the API server, as from a laptop. TLS handshakes pay for it too."""

import contextlib
import queue
import socket
import socketserver
import threading
import time

from lab.processes import serve
from lab.tunnel import TcpServer


def _carry(source: socket.socket, sink: socket.socket, seconds: float) -> None:
    under_way: queue.Queue[tuple[float, bytes]] = queue.Queue()

    def receive() -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 18):
                under_way.put((time.monotonic() + seconds, data))
        under_way.put((0, b""))

    threading.Thread(target=receive, daemon=True).start()
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while (item := under_way.get())[1]:
            time.sleep(max(0, item[0] - time.monotonic()))
            sink.sendall(item[1])
        sink.shutdown(socket.SHUT_WR)


def delayed(port: int, round_trip_seconds: float, stack: contextlib.ExitStack) -> int:
    """Return a port that leads to this one with a delay."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection(("127.0.0.1", port)) as server:
                threading.Thread(
                    target=_carry, args=(self.request, server, round_trip_seconds / 2), daemon=True
                ).start()
                _carry(server, self.request, round_trip_seconds / 2)

    return serve(TcpServer(("127.0.0.1", 0), Handler), stack).server_address[1]
