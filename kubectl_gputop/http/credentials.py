"""Credentials that are fetched when first needed, and again when they expire or are refused."""

import contextlib
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from kubectl_gputop.model.errors import GputopError

# Projected tokens rotate on disk; client-go reads them again as often.
TOKEN_FILE_SECONDS = 60


class Credential(Struct, frozen=True):
    authorization: str | None = None
    certificate_pem: bytes | None = None
    """A client certificate followed by its key."""
    expires_at: float | None = None

    def __repr__(self) -> str:
        return "Credential(...)"


class Credentials:
    def __init__(self, fetch: Callable[[], Credential] = Credential) -> None:
        self._fetch = fetch
        self._lock = threading.Lock()
        self._held: Credential | GputopError | None = None
        self._fetched_at = 0.0

    def current(self) -> Credential:
        with self._lock:
            if self._held is None or self._due():
                try:
                    self._held = self._fetch()
                except GputopError as error:
                    self._held = error
                self._fetched_at = time.time()
            if isinstance(self._held, GputopError):
                raise self._held
            return self._held

    def _due(self) -> bool:
        now = time.time()
        # The pauses keep a dozen parallel requests from running a login command a dozen times.
        if isinstance(self._held, GputopError):
            return now - self._fetched_at > 5
        expires_at = self._held.expires_at if self._held else None
        return expires_at is not None and now >= expires_at and now - self._fetched_at > 1

    def renew(self, refused: Credential) -> bool:
        """Replace a credential that the server refused. False if there is no other to try."""
        with self._lock:
            if self._held is refused:
                self._held = None
        return self.current() != refused


def bearer(token: str, origin: str) -> str:
    token = token.strip()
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
    token = read_file(path, "the token file").decode("utf-8-sig", "replace")
    return Credential(bearer(token, path), expires_at=time.time() + TOKEN_FILE_SECONDS)


def run_login_command(
    command: Sequence[str],
    timeout: float,
    env: Mapping[str, str] | None = None,
    interactive: bool = False,
    install_hint: str = "",
) -> bytes:
    """The output of a program that prints a credential."""
    try:
        done = subprocess.run(
            command,
            env=env,
            timeout=timeout,
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if interactive else subprocess.PIPE,
        )
    except OSError as error:
        hint = " ".join(install_hint.split()) or "Install it, or correct its path."
        raise GputopError(f"cannot run the login command {command[0]}: {error.strerror}. {hint}") from error
    except subprocess.TimeoutExpired:
        raise GputopError(f"the login command {command[0]} did not finish in {timeout:g}s") from None
    if done.returncode:
        said = " ".join((done.stderr or b"").decode(errors="replace").split())[-300:]
        cause = f": {said}" if said else ""
        raise GputopError(f"the login command {command[0]} failed (exit {done.returncode}){cause}. Log in again.")
    return done.stdout
