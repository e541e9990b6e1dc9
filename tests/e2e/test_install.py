"""The package as users get it, outside the checkout and under a real kubectl."""

import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile

import pytest
import yaml

from kubectl_gputop import __version__
from lab.tools import program
from tests.support import ROOT, node, pod, pytorch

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
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "dist", "build"))
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false")
    for command in (("init",), ("add", "."), (*identity, "commit", "-m", "Snapshot")):
        run("git", *command, cwd=copy)
    return copy


def demo_under_kubectl(folder, tmp_path, **more):
    env = {"PATH": f"{folder}:/usr/bin:/bin", "HOME": str(tmp_path), **more}
    done = run(program("kubectl"), "gputop", "job", "-A", "--demo", env=env, cwd=tmp_path)
    assert "llama" in done.stdout and "simulated" in done.stderr
    return done.stderr


def test_installed_from_a_git_url(source, tmp_path):
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--no-deps", f"git+file://{source}")
    # The dependencies are borrowed, which saves a minute; the archive's test installs them for real.
    (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    demo_under_kubectl(venv / "bin", tmp_path)


def test_the_krew_archive_unpacked_and_linked_as_krew_does(source, tmp_path):
    """Its launcher installs the built wheel with all of its dependencies."""
    dist, store, links = tmp_path / "dist", tmp_path / "store", tmp_path / "bin"
    run(sys.executable, "-m", "release", "--url", "https://example.org/v/", "--out", dist, cwd=source)
    manifest = yaml.safe_load((dist / "gputop.yaml").read_text())
    (platform,) = manifest["spec"]["platforms"]
    archive = dist / platform["uri"].removeprefix("https://example.org/v/")
    assert platform["sha256"] == hashlib.sha256(archive.read_bytes()).hexdigest()
    assert manifest["spec"]["version"] == f"v{__version__}"
    with tarfile.open(archive) as packed:
        assert all(member.isfile() for member in packed) and "LICENSE" in packed.getnames()
        packed.extractall(store, filter="data")
    links.mkdir()
    for name in (platform["bin"], "kubectl_complete-gputop"):
        (links / name).symlink_to(store / name)
    (links / "python3").symlink_to(os.path.realpath(sys.executable))

    env = os.environ | {"HOME": USER_HOME, "XDG_CACHE_HOME": str(tmp_path / "cache"), "PATH": f"{links}:/usr/bin:/bin"}
    # Compiling every module of every library would take most of this test's time.
    first = run(links / "kubectl-gputop", "--version", env=env | {"PIP_COMPILE": "false"})
    assert "First use" in first.stderr and first.stdout == f"kubectl gputop {__version__}\n"
    assert "First use" not in demo_under_kubectl(links, tmp_path, XDG_CACHE_HOME=env["XDG_CACHE_HOME"])
    assert run(links / "kubectl_complete-gputop", "do", env=env | {"HOME": str(tmp_path)}).stdout == "doctor\n:4\n"


def test_completion_under_kubectl(api, gputop):
    def offered(*words, **env):
        done = run(program("kubectl"), "__complete", "gputop", *words, env=gputop.environment(env))
        return [line for line in done.stdout.splitlines() if not line.startswith(":")]

    api.create(node(), *pytorch("a/llama", 1, ["n1", "n1"]), pod("a/lone", 1), pod("default/here", 1))
    assert offered("d") == ["device", "doctor"]
    assert offered("check", "--min") == ["--min-duty", "--min-gpus", "--min-schedulable-gpus"]
    assert offered("check", "--only", "job-h") == ["job-hung"]
    assert offered("-o", "j") == ["json"]
    assert offered("job", "--namespace=def") == ["default"]
    assert offered("job", "") == ["here"]
    assert offered("-n", "a", "job", "l") == ["llama", "lone"]
    assert offered("check", "-n", "a", "pytorchjob/") == ["pytorchjob/llama"]
    assert offered("job", "llama", "-n", "a", "-i", "") == ["llama-master-0", "llama-worker-0"]
    for words in (["why"], ["wait"], ["events", "--for"]):
        assert offered("-n", "a", *words, "ll") == ["llama"]
    assert offered("why", "-n", "def") == ["default"]
    assert offered("node", "") == ["n1"]
    assert offered("--context", "") == ["lab"]
    assert offered("job", "", KUBECONFIG="/no/such") == []
