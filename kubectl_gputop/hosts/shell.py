"""Runs a command on this machine or through the system's ssh, within a time limit."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple, cast

from kubectl_gputop.model.errors import GputopError, UsageError
from kubectl_gputop.nvidia_smi.lines import MAX_INPUT_BYTES
from kubectl_gputop.threads import gather

_DESTINATION = re.compile(r"(ssh://)?(\w[\w.@+\\-]*@)?(\w[\w.:%+-]*|\[[\w.:%]+\](:\d+)?|::[\w.:%]*)")
_SSH_OPTIONS = ("BatchMode=yes", "ClearAllForwardings=yes", "RemoteCommand=none", "LogLevel=ERROR")
_SSH_FAILED = 255


class CommandResult(NamedTuple):
    """The exit code of a command, its output as an open file, and the last words of its stderr."""

    code: int
    output: BinaryIO
    stderr: str


def check_destination(host: str) -> None:
    if not _DESTINATION.fullmatch(host):
        raise UsageError(f"{host!r} is not a host name like gpu1 or user@gpu1")


class Shell:
    """Runs commands locally or over ssh. It keeps connections for `reuse_seconds`, and `close` ends them all."""

    def __init__(self, timeout: float, ssh_config: str | None = None, reuse_seconds: float = 0) -> None:
        self._timeout = timeout
        self._running: set[subprocess.Popen[bytes]] = set()
        self._connected_hosts: set[str] = set()
        self._sockets = None
        options = [*_SSH_OPTIONS, f"ConnectTimeout={max(1, int(timeout))}"]
        if reuse_seconds:
            # A socket's path must be short, and TMPDIR's may not be.
            self._sockets = tempfile.mkdtemp(prefix="gputop-", dir="/tmp" if os.access("/tmp", os.W_OK) else None)
            options += ["ControlMaster=auto", f"ControlPath={self._sockets}/%C", "ServerAliveInterval=5"]
            options.append(f"ControlPersist={int(reuse_seconds)}")
        self._ssh = ["ssh", "-T", *(("-F", ssh_config) if ssh_config else ()), *(f"-o{option}" for option in options)]

    def close(self) -> None:
        for process in list(self._running):
            _kill(process)
        if self._sockets:
            gather(self._disconnect, self._connected_hosts)
            shutil.rmtree(self._sockets, ignore_errors=True)

    def _disconnect(self, host: str) -> None:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            command = [*self._ssh, "-O", "exit", "--", host]
            subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=2)

    @contextlib.contextmanager
    def run(self, host: str | None, command: Sequence[str], script: str = "") -> Iterator[CommandResult]:
        """Run a command. Its output goes to files, since a jump host's ssh outlives it and would hold a pipe open."""
        argv = [*self._ssh, "--", host, shlex.join(command)] if host else list(command)
        if host:
            self._connected_hosts.add(host)
        with tempfile.TemporaryFile() as script_file, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            script_file.write(script.encode())
            script_file.seek(0)
            try:
                # BatchMode does not reach a jump host's ssh, but without a terminal that cannot prompt either.
                environment = os.environ | {"SSH_ASKPASS_REQUIRE": "never", "SSH_ASKPASS": "false"}
                process = subprocess.Popen(
                    argv, stdin=script_file, stdout=out, stderr=err, env=environment, start_new_session=True
                )
            except OSError as error:
                raise GputopError(f"cannot run {argv[0]}: {error.strerror}") from error
            code = self._wait(process, out.fileno(), err.fileno())
            out.seek(0)
            err.seek(0)
            error_lines = err.read(4096).decode(errors="replace").strip().splitlines()
            stderr = " ".join(error_lines[-2:] if code == _SSH_FAILED else error_lines[-1:])
            yield CommandResult(code, cast(BinaryIO, out), stderr)

    def _wait(self, process: subprocess.Popen[bytes], *files: int) -> int:
        deadline = time.monotonic() + self._timeout
        self._running.add(process)
        try:
            while (remaining := deadline - time.monotonic()) > 0:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    return process.wait(min(0.2, remaining))
                if sum(os.fstat(file).st_size for file in files) > MAX_INPUT_BYTES:
                    raise GputopError("its output is over the size limit")
            raise GputopError(f"no answer in {self._timeout:g}s")
        finally:
            self._running.discard(process)
            _kill(process)


def _kill(process: subprocess.Popen[bytes]) -> None:
    """Kill a process without waiting for it, since an nvidia-smi that hangs in the driver never ends."""
    if process.poll() is None:
        with contextlib.suppress(OSError):
            if hasattr(os, "killpg"):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
