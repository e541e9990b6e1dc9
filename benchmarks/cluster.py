"""The large cluster. One unit is 100 nodes, a namespace of 60 PyTorchJobs with 300 pods, and 700 other pods."""

import contextlib
import functools
import itertools
import os
import random
import shutil
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kubectl_gputop.demo import objects
from kubectl_gputop.demo.gpus import Gpu, Load
from lab.control_plane import ControlPlane
from lab.monitoring import EXPORTER_LABELS, Store, expose, serve_pages
from lab.processes import wait_for
from lab.series import page, past
from lab.simulated import lines_of
from lab.tools import HOME

HISTORY_SECONDS = 7200
SCRAPE_SECONDS = 30
_WITH_HISTORY = ("GPU_UTIL", "MEM_COPY_UTIL", "SM_CLOCK", "POWER_USAGE", "XID_ERRORS", "GPU_TEMP")
_PADDING = [{"name": f"SETTING_{n}", "value": f"value-of-setting-{n:04}"} for n in range(32)]


def _layout(units: int) -> Iterator[tuple[str, int, list[str]]]:
    """Yield each job's path, GPUs per pod and nodes."""
    for unit in range(units):
        taken = 0
        for number in range(60):
            gpus, nodes = 4 if number < 16 else 2, []
            for _ in range(5):
                nodes.append(f"node-{unit * 100 + taken // 8}")
                taken += gpus
            yield f"team-{unit}/train-{unit}-{number}", gpus, nodes


def _padded(manifest: dict) -> dict:
    if manifest["kind"] == "Pod":
        manifest["spec"]["containers"][0]["env"] = _PADDING
    return manifest


def _fill(plane: ControlPlane, units: int) -> None:
    started = time.time() - 3 * 86400
    families = [[objects.node(f"node-{n}", 8, started)] for n in range(units * 100)]
    families += [objects.pytorch_job(path, gpus, [*nodes], started) for path, gpus, nodes in _layout(units)]
    families += [
        objects.deployment(
            f"web-{n // 10}/app-{n}", 0, [f"node-{(n * 10 + k) % (units * 100)}" for k in range(10)], started
        )
        for n in range(units * 70)
    ]
    plane.api.define(("kubeflow.org/v1", "PyTorchJob"))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda family: plane.api.create(*map(_padded, family), keep=True), families))


def _load(job: int, position: int, now: float) -> Load:
    """Return the work on one GPU of a job. Every tenth job is faulty: idle, hung, with a straggler, or half idle."""
    jitter = random.Random(job * 100 + position).choices(range(-4, 5), k=97)

    def around(level: int):
        return lambda t: min(100, level + jitter[int(t // SCRAPE_SECONDS) % 97])

    fault = job // 10 % 4 if job % 10 == 5 else None
    if fault == 0 or (fault == 3 and position % 2):
        return Load(lambda t: 0, 60)
    if fault == 1:
        return Load(lambda t: 100, 90, lambda t: 640 if t < now - 1500 else 105, lambda t: 44 if t < now - 1500 else 0)
    return Load(around(35 if fault == 2 and position == 3 else (98, 92, 85, 70)[job % 4]), 80)


def _gpus(units: int, now: float) -> dict[str, list[Gpu]]:
    by_node: dict[str, list[Gpu]] = {f"node-{n}": [] for n in range(units * 100)}
    for job, (path, gpus, nodes) in enumerate(_layout(units)):
        namespace, name = path.split("/")
        for rank, node in enumerate(nodes):
            pod = namespace, f"{name}-worker-{rank - 1}" if rank else f"{name}-master-0"
            for slot in range(gpus):
                by_node[node].append(Gpu(node, len(by_node[node]), pod, _load(job, rank * gpus + slot, now)))
    return {node: [*held, *(Gpu(node, n) for n in range(len(held), 8))] for node, held in by_node.items()}


def _monitor(plane: ControlPlane, units: int, stack: contextlib.ExitStack) -> Store:
    began = time.time()
    gpus, offered_at, backfilled = _gpus(units, began), {}, set()

    @functools.cache
    def current_page(node: str, variant: int) -> str:
        """Return one of a few prepared pages. Real exporters would take no time from the measured machine."""
        return page(lines_of(gpus[node], began + variant * SCRAPE_SECONDS))

    def content(path: str) -> str:
        """Return a node's page. It is the history until that has arrived, since a scrape may be lost."""
        node, now = path.strip("/"), time.time()
        if node in backfilled:
            return current_page(node, int(now // SCRAPE_SECONDS) % 3)
        if now - offered_at.get(node, 0) < 1.5 * SCRAPE_SECONDS:
            return ""
        offered_at[node] = now
        lines = lines_of(gpus[node], now)
        long = [line for line in lines if line.metric.endswith(_WITH_HISTORY)]
        return past(long, now, HISTORY_SECONDS, SCRAPE_SECONDS) + page(lines)

    target = f"127.0.0.1:{serve_pages(content, stack)}"
    configs = [
        {
            "targets": [target],
            "labels": EXPORTER_LABELS
            | {"pod": f"nvidia-dcgm-exporter-{node}", "instance": f"{node}:9400", "__metrics_path__": f"/{node}"},
        }
        for node in gpus
    ]
    scrape = {"job_name": "dcgm", "scrape_interval": "30s", "scrape_timeout": "30s", "static_configs": configs}
    store = Store(Path(stack.enter_context(tempfile.TemporaryDirectory())), stack, [scrape])

    def loaded() -> bool:
        time.sleep(3)
        arrived = store.query("count by(Hostname)(DCGM_FI_DEV_GPU_UTIL offset 1h)")
        backfilled.update(result["metric"]["Hostname"] for result in arrived)
        fresh = store.query("count(timestamp(DCGM_FI_DEV_FB_USED) > time() - 35)")
        return len(backfilled) == len(gpus) and bool(fresh) and int(fresh[0]["value"][1]) == units * 800

    wait_for(loaded, "two hours of history", 900)
    for node, variant in itertools.product(gpus, range(3)):
        current_page(node, variant)
    for kind in ("pods/prometheus-server-0", "services/prometheus-server", "endpoints/prometheus-server"):
        plane.api.delete(f"/api/v1/namespaces/monitoring/{kind}")
    expose(plane, "monitoring/prometheus-server", store.port)
    return store


@contextlib.contextmanager
def large_cluster(units: int) -> Iterator[tuple[ControlPlane, dict[str, str]]]:
    """Yield the control plane and its `environment`. Its etcd folder is kept, since filling it takes minutes."""
    folder = HOME / f"bench-{units}"
    if not (folder / "filled").exists():
        shutil.rmtree(folder, ignore_errors=True)
    with contextlib.ExitStack() as stack:
        plane = ControlPlane(folder, stack, audit=False)
        if not (folder / "filled").exists():
            print(f"Filling a cluster of {units * 100} nodes...", flush=True)
            _fill(plane, units)
            (folder / "filled").touch()
        print("Loading two hours of samples...", flush=True)
        _monitor(plane, units, stack)
        yield plane, stack.enter_context(environment(plane.kubeconfig))


@contextlib.contextmanager
def environment(kubeconfig: Path | str) -> Iterator[dict[str, str]]:
    """Yield the variables with which kubectl and gputop use a cluster, and have caches of their own."""
    with tempfile.TemporaryDirectory() as home:
        yield {"HOME": home, "KUBECONFIG": str(kubeconfig), "PATH": os.environ["PATH"]}
