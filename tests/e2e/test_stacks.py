"""`why --stacks` on real processes, with the real py-spy, through the real API server."""

import contextlib
import os
import signal
import subprocess
import sys

import pytest

from lab.kubelet import serve_exec, serve_processes
from lab.processes import free_port, wait_for
from tests.running import BIN
from tests.support import node, pick, pytorch

PODS = ("train-master-0", "train-worker-0")
SYSTEM_PATH = "/usr/bin:/bin"
PROGRAM = """\
import os, pathlib, time
rank = int(os.environ["RANK"])
def load_batch(token="hunter2-local"):
    if rank == 2:
        open("pipe").read()
{setup}
def train():
    pathlib.Path(f"ready-{{rank}}").touch()
    load_batch()
    {collective}
train()
"""
PLAIN = {"setup": "def all_reduce(): time.sleep(600)\nif not os.fork(): time.sleep(600)", "collective": "all_reduce()"}
TORCH = {
    "setup": "import torch\ntorch.distributed.init_process_group('gloo')",
    "collective": "torch.distributed.all_reduce(torch.ones(8))",
}


@pytest.fixture
def start(plane, api, tmp_path, cleanup):
    """Starts two pods of two ranks each, of which rank 2 blocks on a pipe."""

    def run(program, command_of, path=f"{BIN}:{SYSTEM_PATH}"):
        api.create(node(), *pytorch("a/train", 2, ["n1", "n1"]))
        (tmp_path / "train.py").write_text(PROGRAM.format(**program))
        os.mkfifo(tmp_path / "pipe")
        pids = {}
        for index, name in enumerate(PODS):
            env = {"PATH": SYSTEM_PATH, "RANK": str(index), "TOKEN": "hunter2\nRANK=7", "GLOO_SOCKET_IFNAME": "lo"}
            process = subprocess.Popen(command_of(index), cwd=tmp_path, env=env, start_new_session=True)
            cleanup.callback(end, process)
            pids[name] = process.pid
        serve_processes(plane, "n1", pids, path, cleanup)
        wait_for(lambda: len(list(tmp_path.glob("ready-*"))) == 4, "the ranks")

    return run


def end(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
    process.wait()


def plain_ranks(index):
    ranks = (f"RANK={2 * index + local} LOCAL_RANK={local} {sys.executable} train.py &" for local in (0, 1))
    return ["sh", "-c", " ".join(ranks) + " wait"]


def stacks(gputop, *flags, **env):
    """The ranks take a moment to reach their places after they have said that they are ready."""
    results = (gputop.json("why train -n a --stacks --source none", *flags, code=None, **env) for _ in range(5))
    return next((result for result in results if len(result.items[0]["stacks"]) == 2), None)


def assert_names_the_blocked_rank(gputop):
    result = stacks(gputop)
    waiting, blocked = result.items[0]["stacks"]
    assert pick(waiting, "ranks", "suspect") == ([0, 1, 3], False) and "all_reduce" in " ".join(waiting["frames"])
    assert pick(blocked, "ranks", "pods", "suspect") == ([2], ["train-worker-0"], True)
    assert blocked["frames"][0] == "load_batch (train.py:5)" and "hunter2" not in result.out
    assert "suspect: rank 2 in train-worker-0 on n1" in gputop("why train -n a --stacks --source none", code=None).out


def test_plain_processes_with_forked_loaders(start, gputop):
    start(PLAIN, plain_ranks)
    assert_names_the_blocked_rank(gputop)


def test_a_real_torchrun(start, gputop):
    if not (python := os.environ.get("GPUTOP_TORCH_PYTHON")):
        pytest.skip("GPUTOP_TORCH_PYTHON does not name a Python with PyTorch; see `make torchrun`")
    flags = f"--nnodes=2 --nproc-per-node=2 --master-addr=127.0.0.1 --master-port={free_port()}".split()
    start(TORCH, lambda index: [python, "-m", "torch.distributed.run", *flags, f"--node-rank={index}", "train.py"])
    assert_names_the_blocked_rank(gputop)


def test_without_py_spy_the_states_remain(start, gputop):
    start(PLAIN, plain_ranks, SYSTEM_PATH)
    result = gputop.json("why train -n a --stacks --source none", code=None)
    groups = result.items[0]["stacks"]
    assert sorted(rank for group in groups for rank in group["ranks"]) == [0, 1, 2, 3]
    assert not any(group["frames"] for group in groups) and "py-spy is missing" in result.err


def test_a_denied_ptrace_names_the_capability(start, gputop, tmp_path):
    (tmp_path / "py-spy").write_text("#!/bin/sh\necho 'Permission Denied: Try running again with elevated permissions'")
    (tmp_path / "py-spy").chmod(0o755)
    start(PLAIN, plain_ranks, f"{tmp_path}:{SYSTEM_PATH}")
    result = gputop.json("why train -n a --stacks --source none", code=None)
    assert result.items[0]["stacks"] and "SYS_PTRACE" in result.err


def test_a_denied_exec_and_an_image_without_a_shell(plane, api, gputop, grant, cleanup):
    api.create(node(), *pytorch("a/train", 2, ["n1"]))
    serve_exec(plane, "n1", lambda container: (126, ""), cleanup)
    assert "no shell" in gputop("why train -n a --stacks --source none", code=None).err
    grant("alice", ["pods", "jobs", "deployments", "replicasets", "statefulsets", "pytorchjobs"], namespace="a")
    alice = {"KUBECONFIG": plane.write_kubeconfig("alice", "a")}
    assert "pods/exec in namespace a" in gputop("why train --stacks --source none", code=None, **alice).err
