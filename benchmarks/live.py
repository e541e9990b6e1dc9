"""What the live screen costs while ten pods change every second."""

import contextlib
import itertools
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kubectl_gputop.demo import objects
from lab.control_plane import ControlPlane
from lab.terminal import terminal

_CHANGES_PER_SECOND = 10
_FINISHED_JOBS = "labelSelector=bench%3Dfinished&propagationPolicy=Background"


def _churn(plane: ControlPlane, units: int, stop: threading.Event) -> None:
    began = time.monotonic()
    for n in itertools.count():
        if stop.wait(began + n / _CHANGES_PER_SECOND - time.monotonic()):
            return
        unit = n % units
        path = f"/api/v1/namespaces/team-{unit}/pods/train-{unit}-{n // units % 60}-worker-0"
        plane.api.call("PATCH", path, {"metadata": {"labels": {"change": str(time.time_ns())}}})


def _usage(pid: int) -> tuple[float, float]:
    """Return the CPU seconds so far, and the resident megabytes."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    ticks, pages = int(fields[11]) + int(fields[12]), int(fields[21])
    return ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE") / 1e6


@contextlib.contextmanager
def finished_jobs(plane: ControlPlane, units: int, count: int) -> Iterator[None]:
    """Add completed GPU Jobs, and delete them afterwards, since the cluster's etcd folder is kept."""
    ended = time.time() - 3600
    status = {
        "startTime": objects.stamp(ended - 600),
        "completionTime": objects.stamp(ended),
        "succeeded": 1,
        "conditions": [objects.condition(name, ended) for name in ("SuccessCriteriaMet", "Complete")],
    }

    def create(number: int) -> None:
        job = objects.batch_job(f"team-{number % units}/done-{number}", 1, ended - 600, labels={"bench": "finished"})
        plane.api.create(job | {"status": status}, keep=True)

    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(create, range(count)))
        yield
    finally:
        for unit in range(units):
            plane.api.call("DELETE", f"/apis/batch/v1/namespaces/team-{unit}/jobs?{_FINISHED_JOBS}")


def watch_top(plane: ControlPlane, env: dict[str, str], units: int, minutes: int, note: str = "") -> None:
    stop = threading.Event()
    with terminal(["kubectl-gputop", "job", "-A", "--refresh"], env, 200, 50) as screen:
        screen.expect("GPUs allocated")
        threading.Thread(target=_churn, args=(plane, units, stop), daemon=True).start()
        first_cpu, _ = _usage(screen.process.pid)
        print(f"\n`job -A --refresh` at 200x50{note}\n\n| Minute | Share of a core so far | Memory |\n|---|---|---|")
        for minute in range(1, minutes + 1):
            time.sleep(60)
            cpu, megabytes = _usage(screen.process.pid)
            print(f"| {minute} | {(cpu - first_cpu) / minute / 60:.1%} | {megabytes:.0f} MB |", flush=True)
        stop.set()
        if b"STALE" in screen.output:
            raise RuntimeError("the view was stale at some time")
