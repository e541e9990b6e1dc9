"""32 hosts whose nvidia-smi takes a second, against a loop over ssh."""

import contextlib
import os
import tempfile
from pathlib import Path

from benchmarks.timing import measure, report
from lab.smi import Card, as_xml, install
from lab.sshd import Sshd


def time_hosts(rounds: int) -> None:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sshd, names = Sshd(folder, stack), [f"gpu{n}" for n in range(32)]
        for name in names:
            install(sshd.host(name), as_xml([Card(n) for n in range(8)]), then="sleep 1")
        loop = "sh -c 'for host in $HOSTS; do ssh -F $CONFIG $host nvidia-smi; done'"
        ours = "sh -c 'kubectl-gputop host --ssh-config $CONFIG $HOSTS'"
        env = {"HOME": str(folder), "PATH": os.environ["PATH"], "HOSTS": " ".join(names), "CONFIG": str(sshd.config)}
        report("32 hosts", measure([loop, ours], env, min(rounds, 3)), {ours: loop})
