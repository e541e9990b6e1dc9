"""Captures the logs of a real `torchrun` in which one rank fails, as fixtures for the tests of `why`.

Three agents on loopback stand for three pods, with two ranks each. Run it with a Python that has PyTorch:

    python -m lab.torchrun_logs tests/unit/torchrun
"""

import importlib
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

FAULTS = ("raises", "killed", "stalls")
PODS, FAULTY_RANK = 3, 3


def train(fault: str) -> None:
    torch = importlib.import_module("torch")
    torch.distributed.init_process_group("gloo")
    group = torch.distributed.new_group(timeout=timedelta(seconds=8))
    for step in range(10):
        if step == 3 and torch.distributed.get_rank() == FAULTY_RANK:
            if fault == "raises":
                raise ValueError("the loss is not finite")
            if fault == "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(25)
            return
        torch.distributed.all_reduce(torch.ones(1024), group=group)
        if os.environ["LOCAL_RANK"] == "0":
            print(f"step {step}", flush=True)


def capture(fault: str, node_rank: int, port: int, folder: Path) -> None:
    """Runs one agent, and puts the time before each line as the kubelet does."""
    command = [sys.executable, "-m", "torch.distributed.run", f"--nnodes={PODS}", "--nproc-per-node=2"]
    command += [f"--node-rank={node_rank}", "--master-addr=127.0.0.1", f"--master-port={port}", __file__, fault]
    environment = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore", "TZ": "UTC"}
    environment["PYTHONSAFEPATH"] = "1"  # This folder's modules must not hide others.
    replacements = {
        sysconfig.get_path("purelib"): "/site-packages",
        __file__: "/app/train.py",
        sys.prefix: "/usr",
        f": {socket.getfqdn()}\n": f": pod-{node_rank}\n",
    }
    lines = []
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as agent:
        for line in agent.stdout or ():
            text = line
            for private, public in replacements.items():
                text = text.replace(private, public)
            lines.append(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}000Z {text}")
    (folder / f"{fault}-{node_rank}.txt").write_text("".join(lines))


def main(folder: Path, faults: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for fault in faults:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        with ThreadPoolExecutor(PODS) as pool:
            for agent in [pool.submit(capture, fault, node_rank, port, folder) for node_rank in range(PODS)]:
                agent.result()


if __name__ == "__main__":
    if "LOCAL_RANK" in os.environ:
        train(sys.argv[1])
    else:
        main(Path(sys.argv[1]), sys.argv[2:] or list(FAULTS))
