#!/usr/bin/env python3
"""Starts kubectl gputop from a krew archive. krew has no install step, so the first run is one."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

_OLDEST_PYTHON = (3, 11)


def fail(message: str) -> None:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(3)


def find_python() -> str:
    if sys.version_info >= _OLDEST_PYTHON:
        return sys.executable
    newer = next(filter(None, (shutil.which(f"python3.{minor}") for minor in range(11, 30))), None)
    if not newer:
        fail("kubectl gputop needs Python 3.11 or newer on the PATH.")
    return str(newer)


def install(wheel: Path, home: Path) -> None:
    print(f"First use: installing kubectl gputop's Python libraries into {home}...", file=sys.stderr)
    shutil.rmtree(home, ignore_errors=True)
    python, inside = find_python(), str(home / "bin" / "python")
    # Debian's Python may have pip and no ensurepip, or the reverse.
    outer = subprocess.run([python, "-m", "pip", "--python", python, "--version"], capture_output=True).returncode == 0
    pip = [python, "-m", "pip", "--python", inside] if outer else [inside, "-m", "pip"]
    for command in (
        [python, "-m", "venv", *(["--without-pip"] if outer else []), str(home)],
        [*pip, "install", "--disable-pip-version-check", str(wheel)],
    ):
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode:
            said = " ".join((done.stderr or done.stdout).strip().splitlines()[-3:])
            fail(f"the installation failed: {said} It needs Python's venv or pip, and a package index.")
    (home / "ready").touch()


def main() -> None:
    launcher = Path(__file__).resolve()
    wheel = next(launcher.parent.glob("kubectl_gputop-*.whl"))
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kubectl-gputop"
    home = cache / f"venv-{hashlib.sha256(wheel.read_bytes()).hexdigest()[:12]}"

    def is_ready() -> bool:
        return (home / "ready").exists() and (home / "bin" / "python").exists()  # Its Python may have been upgraded.

    if not is_ready():
        if launcher.name != "kubectl-gputop":  # Nobody wants to wait for pip after pressing Tab.
            return
        cache.mkdir(parents=True, exist_ok=True)
        with open(cache / "install.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not is_ready():
                install(wheel, home)
    python = str(home / "bin" / "python")
    os.execv(python, [python, "-I", str(home / "bin" / launcher.name), *sys.argv[1:]])


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        fail(f"cannot set up kubectl gputop: {error}. XDG_CACHE_HOME chooses another folder.")
