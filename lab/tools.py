"""Installs the servers and kubectl from conda-forge into .lab/tools."""

import asyncio
import fcntl
import shutil
import sys
from pathlib import Path

HOME = Path(__file__).resolve().parent.parent / ".lab"
_PREFIX = HOME / "tools"
_PACKAGES = ["kubernetes-server=1.34", "kubernetes-client=1.34", "etcd", "prometheus"]
_DONE = _PREFIX / ".installed"


class UnavailableError(Exception):
    pass


def install() -> None:
    HOME.mkdir(exist_ok=True)
    with open(HOME / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _DONE.exists() and _DONE.read_text() == str(_PACKAGES):
            return
        from rattler import VirtualPackage, install, solve
        from rattler.exceptions import SolverError

        async def fetch() -> None:
            records = await solve(["conda-forge"], _PACKAGES, virtual_packages=VirtualPackage.detect())
            await install(records, _PREFIX, show_progress=False)

        print(f"Installing {', '.join(_PACKAGES)} from conda-forge...", file=sys.stderr)
        try:
            asyncio.run(fetch())
        except SolverError as error:
            raise UnavailableError(f"conda-forge has no build for this platform: {error}") from error
        _DONE.write_text(str(_PACKAGES))


def program(name: str) -> str:
    install()
    return str(_PREFIX / "bin" / name)


def system_program(name: str) -> str:
    if found := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
        return found
    raise UnavailableError(f"{name} is not installed")


if __name__ == "__main__":
    try:
        install()
    except UnavailableError as error:
        print(f"The end-to-end tests will be skipped: {error}", file=sys.stderr)
