"""Runs helper programs, such as login plugins, and ends those that still run when gputop ends."""

import contextlib
import subprocess
from collections.abc import Iterator, Sequence
from typing import Any

_GRACE_SECONDS = 1
_running: set[subprocess.Popen[bytes]] = set()


@contextlib.contextmanager
def started(command: Sequence[str], **popen_options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Start a program, and end it with the block. `end_all` can end it sooner, from any thread."""
    with subprocess.Popen(command, **popen_options) as process:
        _running.add(process)
        try:
            yield process
        finally:
            _end(process)
            _running.discard(process)


def run(command: Sequence[str], timeout: float | None, **popen_options: Any) -> subprocess.CompletedProcess[bytes]:
    """Do what `subprocess.run` does, in a way that `end_all` can interrupt."""
    with started(command, **popen_options) as process:
        stdout, stderr = process.communicate(timeout=timeout)
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def end_all() -> None:
    for process in list(_running):
        _end(process)


def _end(process: subprocess.Popen[bytes]) -> None:
    """End a program and its descendants. They share our process group, so that they can prompt on the terminal."""
    if process.poll() is not None:
        return
    import psutil

    family = []
    with contextlib.suppress(psutil.Error):
        family.append(psutil.Process(process.pid))
        family += family[0].children(recursive=True)
    for member in family:
        with contextlib.suppress(psutil.Error):
            member.terminate()  # A password prompt needs a moment to turn the terminal's echo back on.
    for member in psutil.wait_procs(family, _GRACE_SECONDS)[1]:
        with contextlib.suppress(psutil.Error):
            member.kill()
