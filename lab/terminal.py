"""A command in a real pseudo-terminal."""

import contextlib
import fcntl
import os
import pty
import struct
import subprocess
import termios
import threading
from collections.abc import Iterator, Sequence

from lab.processes import wait_for


class Terminal:
    def __init__(self, command: Sequence[str], env: dict[str, str], columns: int, rows: int) -> None:
        self.master, self.slave = pty.openpty()
        fcntl.ioctl(self.slave, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
        self.settings_before = termios.tcgetattr(self.slave)
        self.output = bytearray()
        self.process = subprocess.Popen(
            command,
            env={"TERM": "xterm-256color", **env},
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
            preexec_fn=lambda: os.login_tty(0),
        )
        threading.Thread(target=self._drain, daemon=True).start()

    def _drain(self) -> None:
        with contextlib.suppress(OSError):
            while chunk := os.read(self.master, 1 << 16):
                self.output += chunk

    def expect(self, text: str) -> None:
        wait_for(lambda: text.encode() in self.output, f"{text!r} on the screen")

    def type(self, keys: str) -> None:
        os.write(self.master, keys.encode())


@contextlib.contextmanager
def terminal(command: Sequence[str], env: dict[str, str], columns: int = 80, rows: int = 24) -> Iterator[Terminal]:
    opened = Terminal(command, env, columns, rows)
    try:
        yield opened
    finally:
        opened.process.kill()
        opened.process.wait()
        os.close(opened.slave)
        os.close(opened.master)
