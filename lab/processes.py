"""Servers as child processes, and small ones as threads."""

import contextlib
import random
import socket
import socketserver
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
S = TypeVar("S", bound=socketserver.BaseServer)


def free_port() -> int:
    """From below the ephemeral range, so that no outgoing connection takes it before its server does."""
    while True:
        port = random.SystemRandom().randrange(12000, 32000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def wait_for(probe: Callable[[], T], what: str, seconds: float = 60) -> T:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if result := probe():
                return result
        time.sleep(0.1)
    raise TimeoutError(f"gave up waiting for {what}")


class Server:
    def __init__(self, command: Sequence[object], log: Path, ready: Callable[[], object] = lambda: True) -> None:
        self._command, self._log, self._ready = [str(word) for word in command], log, ready
        self.start()

    def start(self) -> None:
        with open(self._log, "ab") as log:
            self.process = subprocess.Popen(self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

        def ready() -> object:
            if self.process.poll() is not None:
                raise RuntimeError(f"{self._command[0]} exited:\n{self._log.read_text()[-2000:]}")
            return self._ready()

        try:
            wait_for(ready, self._command[0], 180)
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


def serve(server: S, stack: contextlib.ExitStack) -> S:
    server.daemon_threads = True
    server.handle_error = lambda *_: None  # Clients that hang up are part of the tests.
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    stack.callback(server.server_close)
    stack.callback(server.shutdown)
    return server
