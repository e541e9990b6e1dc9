"""The package as users get it, outside the checkout and under a real kubectl."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from lab.tools import program
from tests.support import ROOT

USER_HOME = os.environ["HOME"]  # Where pip's own settings are.


def run(*command, **settings):
    settings.setdefault("env", os.environ | {"HOME": USER_HOME})
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The working tree as a git repository of its own."""
    copy = tmp_path_factory.mktemp("source") / "gputop"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "dist"))
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false")
    for command in (("init",), ("add", "."), (*identity, "commit", "-m", "Snapshot")):
        run("git", *command, cwd=copy)
    return copy


def demo_under_kubectl(folder, tmp_path):
    env = {"PATH": f"{folder}:/usr/bin:/bin", "HOME": str(tmp_path)}
    done = run(program("kubectl"), "gputop", "job", "-A", "--demo", env=env, cwd=tmp_path)
    assert "llama" in done.stdout and "simulated" in done.stderr


def test_installed_from_a_git_url(source, tmp_path):
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--no-deps", f"git+file://{source}")
    # The dependencies are borrowed, which saves a minute; the wheel's test installs them for real.
    (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    demo_under_kubectl(venv / "bin", tmp_path)


def test_installed_from_a_wheel(source, tmp_path):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, source)
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        tmp_path / "venv/bin/python",
        "install",
        "--no-compile",
        *tmp_path.glob("*.whl"),
    )
    demo_under_kubectl(tmp_path / "venv/bin", tmp_path)
