"""Fetches credentials when they are first needed, and again when they expire or are refused."""

import contextlib
import os
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from kubectl_gputop import children
from kubectl_gputop.model.errors import GputopError

# Projected tokens rotate on disk; client-go reads them again as often.
TOKEN_FILE_SECONDS = 60


class Credential(Struct, frozen=True):
    """What proves our identity to one server: an Authorization header, a client certificate, or both."""

    authorization: str | None = None
    certificate_pem: bytes | None = None
    """A client certificate followed by its key."""
    expires_at: float | None = None

    def __repr__(self) -> str:
        return "Credential(...)"


class Credentials:
    """A thread-safe cache of one server's credential, or of the error that fetching it gave."""

    def __init__(self, fetch: Callable[[], Credential] = Credential) -> None:
        self._fetch = fetch
        self._lock = threading.Lock()
        self._cached: Credential | GputopError | None = None
        self._fetched_at = 0.0

    def current(self) -> Credential:
        with self._lock:
            if self._cached is None or self._needs_refresh():
                try:
                    self._cached = self._fetch()
                except GputopError as error:
                    self._cached = error
                self._fetched_at = time.time()
            if isinstance(self._cached, GputopError):
                raise self._cached
            return self._cached

    def _needs_refresh(self) -> bool:
        now = time.time()
        # The pauses keep a dozen parallel requests from running a login command a dozen times.
        if isinstance(self._cached, GputopError):
            return now - self._fetched_at > 5
        expires_at = self._cached.expires_at if self._cached else None
        return expires_at is not None and now >= expires_at and now - self._fetched_at > 1

    def renew(self, refused: Credential) -> bool:
        """Replace a credential that the server refused. Return False if there is no other one to try."""
        with self._lock:
            if self._cached is refused:
                self._cached = None
        return self.current() != refused


def bearer(token: str, origin: str) -> str:
    """Return the Authorization header for a token. `origin` names its source in the error message."""
    token = token.removeprefix("\ufeff").strip()  # Windows editors begin a file with this mark.
    if not token or not token.isascii() or not token.isprintable():
        raise GputopError(f"{origin} does not hold a token: expected one line of plain text")
    return f"Bearer {token}"


def read_file(path: str, what: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise GputopError(f"cannot read {what} {path}: {error.strerror}") from error


@contextlib.contextmanager
def unnamed_file(secret: bytes) -> Iterator[str]:
    """Yield a path from which a library can read the secret once.

    The file is in no folder, so nothing is left behind however the process ends.
    """
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryFile(dir=memory) as file:
        file.write(secret)
        file.seek(0)
        if os.path.exists(path := f"/dev/fd/{file.fileno()}"):
            yield path
            return
    with tempfile.TemporaryDirectory() as folder:  # Windows has no path to an open file.
        Path(folder, "secret").write_bytes(secret)
        yield os.path.join(folder, "secret")


def token_from_file(path: str) -> Credential:
    token = read_file(path, "the token file").decode(errors="replace")
    return Credential(bearer(token, path), expires_at=time.time() + TOKEN_FILE_SECONDS)


def run_login_command(
    command: Sequence[str],
    timeout: float,
    env: Mapping[str, str] | None = None,
    interactive: bool = False,
    install_hint: str = "",
    show_stderr: bool = False,
) -> bytes:
    """Run a program that prints a credential, and return its output."""
    try:
        process = children.run(
            command,
            env=env,
            timeout=timeout,
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if show_stderr else subprocess.PIPE,
        )
    except OSError as error:
        hint = " ".join(install_hint.split()) or "Install it, or correct its path."
        raise GputopError(f"cannot run the login command {command[0]}: {error.strerror}. {hint}") from error
    except subprocess.TimeoutExpired:
        raise GputopError(f"the login command {command[0]} did not finish in {timeout:g}s") from None
    if process.returncode:
        stderr = " ".join((process.stderr or b"").decode(errors="replace").split())[-300:]
        cause = f": {stderr}" if stderr else ""
        raise GputopError(f"the login command {command[0]} failed (exit {process.returncode}){cause}. Log in again.")
    return process.stdout


def without_login_output(message: str) -> str:
    """Remove what a failed login command printed. That is for its user's eyes, and may hold a credential."""
    return re.sub(r"(the login command .*? failed \(exit -?\d+\)): .*", r"\1", message)
