"""A stand-in for the kubelet's exec and log endpoints, which the real API server dials."""

import contextlib
import json
import ssl
import subprocess
import threading
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, parse_qsl, urlsplit

import psutil
from websockets.sync.server import ServerConnection, serve

from kubectl_gputop.demo.objects import node_address
from lab.control_plane import ControlPlane


def serve_exec(
    plane: ControlPlane, node: str, run: Callable[[str], tuple[int, str]], stack: contextlib.ExitStack
) -> None:
    """`run` gives the exit code and output for `NAMESPACE/POD/CONTAINER`."""
    _serve_commands(plane, node, lambda container, command: run(container), stack)


def serve_processes(
    plane: ControlPlane, node: str, pids: Mapping[str, int], path: str, stack: contextlib.ExitStack
) -> None:
    """Really run each command, with this PATH. Of /proc, a pod sees only the process in `pids` and its descendants."""

    def run(container: str, command: list[str]) -> tuple[int, str]:
        root = psutil.Process(pids[container.split("/")[1]])
        visible = " ".join(f"/proc/{process.pid}" for process in (root, *root.children(recursive=True)))
        words = [word.replace("/proc/[0-9]*", visible) for word in command]
        done = subprocess.run(words, env={"PATH": path}, capture_output=True, text=True, timeout=60)
        return done.returncode, done.stdout

    _serve_commands(plane, node, run, stack)


def _serve_commands(
    plane: ControlPlane, node: str, run: Callable[[str, list[str]], tuple[int, str]], stack: contextlib.ExitStack
) -> None:
    def handle(connection: ServerConnection) -> None:
        url = urlsplit(connection.request.path)
        code, output = run(url.path.removeprefix("/exec/"), parse_qs(url.query).get("command", []))
        connection.send(b"\x01")
        for start in range(0, len(output), 500):
            connection.send(b"\x01" + output[start : start + 500].encode())
        failure = {"status": "Failure", "details": {"causes": [{"reason": "ExitCode", "message": str(code)}]}}
        connection.send(b"\x03" + json.dumps(failure if code else {"status": "Success"}).encode())

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*plane.serving_pair)
    server = serve(handle, "127.0.0.1", 0, ssl=context, subprotocols=["v4.channel.k8s.io"], close_timeout=1)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    stack.callback(server.shutdown)
    plane.routes[f"{node_address(node)}:10250"] = server.socket.getsockname()[1]


def serve_logs(plane: ControlPlane, node: str, read: Callable[[str, bool], str], stack: contextlib.ExitStack) -> None:
    """`read` gives the timestamped log of `NAMESPACE/POD/CONTAINER`, or that of its previous run."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            url = urlsplit(self.path)
            if not url.path.startswith("/containerLogs/"):
                self.send_error(501)  # These pods have no processes to exec in.
                return
            query = dict(parse_qsl(url.query))
            log = read(url.path.removeprefix("/containerLogs/"), query.get("previous") == "true")
            lines = log.splitlines(keepends=True)[-int(query.get("tailLines", 0)) :]
            if query.get("timestamps") != "true":
                lines = [line.partition(" ")[2] for line in lines]
            content = "".join(lines).encode()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(content[: int(query.get("limitBytes", len(content)))])

        def log_message(self, *arguments: object) -> None:
            """Keeps the tests' output clean."""

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*plane.serving_pair)
    server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    stack.callback(server.shutdown)
    plane.routes[f"{node_address(node)}:10250"] = server.server_port
