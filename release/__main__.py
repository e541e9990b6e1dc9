"""`make dist URL=...`: the wheel, the krew archive and its manifest."""

import argparse
import gzip
import hashlib
import io
import json
import string
import subprocess
import sys
import tarfile
from pathlib import Path

from kubectl_gputop import __version__

ROOT = Path(__file__).resolve().parent.parent


def pack(files: dict[str, Path]) -> bytes:
    """Without times or owners, so that the same files give the same checksum."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, path in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = path.stat().st_size, 0o755 if path.name == "launcher.py" else 0o644
            archive.addfile(member, io.BytesIO(path.read_bytes()))
    return gzip.compress(packed.getvalue(), mtime=0)


def main() -> None:
    parser = argparse.ArgumentParser(prog="release")
    parser.add_argument("--url", default="", help="the folder from which the archive will be downloaded")
    parser.add_argument("--out", type=Path, default=ROOT / "dist")
    given = parser.parse_args()
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", given.out, ROOT], check=True)
    wheel, launcher = given.out / f"kubectl_gputop-{__version__}-py3-none-any.whl", ROOT / "release" / "launcher.py"
    programs = dict.fromkeys(("kubectl-gputop", "kubectl_complete-gputop"), launcher)
    archive = given.out / f"kubectl-gputop-v{__version__}.tar.gz"
    archive.write_bytes(pack({**programs, wheel.name: wheel, "LICENSE": ROOT / "LICENSE"}))
    template = string.Template((ROOT / "plugin.yaml").read_text().partition("\n")[2])
    uri = f"{given.url.rstrip('/')}/{archive.name}" if given.url else archive.name
    checksum = hashlib.sha256(archive.read_bytes()).hexdigest()
    manifest = given.out / "gputop.yaml"
    manifest.write_text(template.substitute(version=__version__, uri=json.dumps(uri), sha256=json.dumps(checksum)))
    if not given.url:
        print("No URL was given, so the manifest names no address to download from. It serves for a local install:")
    print(f"kubectl krew install --manifest={manifest} --archive={archive}")


main()
