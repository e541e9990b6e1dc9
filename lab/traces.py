"""Replays recorded GPU traces as jobs on the real API server and Prometheus.

A folder of traces has a `SOURCES.tsv` with the columns `file`, `model` and `label`, and a CSV file for each run whose
columns are the fields of `Row`.
"""

import csv
import math
import re
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from pathlib import Path

from kubectl_gputop.demo import objects
from lab.api import Api, Json
from lab.monitoring import Monitoring
from lab.remote_write import TimeSeries

NAMESPACE = "traces"
# A pod outlives its trace for most of the two minutes that the last sample stays fresh.
_LINGER_SECONDS = 90


@dataclass(frozen=True, kw_only=True, slots=True)
class Row:
    """One GPU at one moment, `seconds` after the run began. None means that the value was not recorded."""

    seconds: float
    gpu: int
    duty: float | None = None
    mem_util: float | None = None
    power_w: float | None = None
    temp_c: float | None = None
    sm_clock_mhz: float | None = None
    memory_used_mib: float | None = None
    memory_total_mib: float | None = None
    power_limit_w: float | None = None
    """It is not replayed, since dcgm-exporter does not export it by default."""

    @property
    def memory_free_mib(self) -> float | None:
        """It is unknown where the recorded total is below the use, since no exporter reports a negative amount."""
        if self.memory_total_mib is None or self.memory_used_mib is None:
            return None
        return self.memory_total_mib - self.memory_used_mib if self.memory_total_mib >= self.memory_used_mib else None


METRICS = {
    "duty": "DCGM_FI_DEV_GPU_UTIL",
    "mem_util": "DCGM_FI_DEV_MEM_COPY_UTIL",
    "power_w": "DCGM_FI_DEV_POWER_USAGE",
    "temp_c": "DCGM_FI_DEV_GPU_TEMP",
    "sm_clock_mhz": "DCGM_FI_DEV_SM_CLOCK",
    "memory_used_mib": "DCGM_FI_DEV_FB_USED",
    "memory_free_mib": "DCGM_FI_DEV_FB_FREE",
}
"""The metric that each attribute of a row is replayed as."""


@dataclass(frozen=True, kw_only=True)
class Run:
    """One recorded training run. Its rows are in order of time, and its label is like `healthy` or `hung@2.5`."""

    name: str
    model: str
    label: str
    rows: tuple[Row, ...]

    @property
    def gpus(self) -> list[int]:
        return sorted({row.gpu for row in self.rows})

    @property
    def minutes(self) -> float:
        """The minute of the last row."""
        return self.rows[-1].seconds / 60

    def splice(self, change: Callable[[Row], Row], *, start: float = 0, end: float = math.inf) -> "Run":
        """Return a copy in which `change` has replaced each row from minute `start` to minute `end`, inclusive."""
        rows = (change(row) if start * 60 <= row.seconds <= end * 60 else row for row in self.rows)
        return replace(self, rows=tuple(rows))


@dataclass(frozen=True, kw_only=True)
class Replay:
    """A run that is cut at `minute`, as a Job called `name` with one pod on a node of its own."""

    run: Run
    minute: float
    name: str

    def __post_init__(self) -> None:
        if not 0 <= self.minute <= self.run.minutes:
            raise ValueError(f"{self.run.name} lasts {self.run.minutes:g} minutes, so it has no minute {self.minute:g}")

    @property
    def pod(self) -> str:
        return f"{self.name}-0"

    @property
    def node(self) -> str:
        return f"node-{self.name}"

    def uuid(self, gpu: int) -> str:
        return f"GPU-{uuid.uuid5(uuid.NAMESPACE_URL, f'{self.node}/{gpu}')}"


def load_runs(folder: Path, names: Container[str] | None = None) -> dict[str, Run]:
    """Read the runs that the folder's SOURCES.tsv lists. A run is named after its file."""
    with open(folder / "SOURCES.tsv", newline="") as table:
        sources = list(csv.DictReader(table, delimiter="\t"))
    runs = (
        Run(name=path.stem, model=source["model"], label=source["label"], rows=_read_rows(path))
        for source in sources
        for path in [folder / source["file"]]
        if names is None or path.stem in names
    )
    return {run.name: run for run in runs}


def _read_rows(path: Path) -> tuple[Row, ...]:
    columns = [field.name for field in fields(Row) if field.name != "gpu"]
    with open(path, newline="") as table:
        rows = [
            Row(gpu=int(cells["gpu"]), **{column: float(cells[column]) for column in columns if cells.get(column)})
            for cells in csv.DictReader(table)
        ]
    return tuple(sorted(rows, key=lambda row: (row.seconds, row.gpu)))


def publish(api: Api, monitoring: Monitoring, replays: Sequence[Replay], history_minutes: float = math.inf) -> float:
    """Create the replays' jobs, and add their samples to Prometheus's present scene.

    Each cut falls on the time that is returned, which is when the call began. Only the trace's own rows from the last
    `history_minutes` are stored, and nothing repeats the last of them, so they go stale two minutes after that time.
    """
    cut_time = float(int(time.time()))  # Kubernetes keeps times in whole seconds.
    with ThreadPoolExecutor(4) as pool:
        creations = [pool.submit(api.create, *_objects(replay, cut_time)) for replay in replays]
        monitoring.write(_series(replays, cut_time, cut_time - history_minutes * 60, cut_time + 0.001))
        for creation in creations:
            creation.result()
    return cut_time


def play(api: Api, monitoring: Monitoring, replays: Sequence[Replay], cut_time: float) -> None:
    """Store the rows after each cut as their time comes. It returns when every run's job has completed."""
    running, written_until = list(replays), cut_time + 0.001
    while running:
        time.sleep(1)
        now = time.time()
        monitoring.write(_series(running, cut_time, written_until, now))
        written_until = now
        for replay in list(running):
            if now > _start_time(replay, cut_time) + replay.run.minutes * 60 + _LINGER_SECONDS:
                _complete(api, replay, cut_time, now)
                running.remove(replay)


def _start_time(replay: Replay, cut_time: float) -> float:
    return cut_time - replay.minute * 60


def _objects(replay: Replay, cut_time: float) -> tuple[Json, Json, Json]:
    started, gpus = _start_time(replay, cut_time), len(replay.run.gpus)
    product = "-".join(re.findall(r"\w+", replay.run.model))
    job = objects.batch_job(f"{NAMESPACE}/{replay.name}", gpus, started)
    pod = objects.pod(f"{NAMESPACE}/{replay.pod}", gpus, replay.node, started, owner=job)
    return objects.node(replay.node, gpus, started - 86400, product), job, pod


def _complete(api: Api, replay: Replay, cut_time: float, now: float) -> None:
    _, job, pod = _objects(replay, cut_time)
    api.set_status(pod, objects.finish(pod, now)["status"])
    times = {"startTime": pod["status"]["startTime"], "completionTime": objects.stamp(now)}
    conditions = [objects.condition(name, now) for name in ("SuccessCriteriaMet", "Complete")]
    api.set_status(job, {"conditions": conditions, "succeeded": 1, **times})


def _series(replays: Iterable[Replay], cut_time: float, start: float, stop: float) -> Iterator[TimeSeries]:
    """Yield the series of the rows whose wall-clock time is at least `start` and before `stop`."""
    for replay in replays:
        started = _start_time(replay, cut_time)
        rows_by_gpu = defaultdict(list)
        for row in replay.run.rows:
            if start <= started + row.seconds < stop:
                rows_by_gpu[row.gpu].append(row)
        for gpu, rows in rows_by_gpu.items():
            labels = _labels(replay, gpu)
            for attribute, metric in METRICS.items():
                values = ((started + row.seconds, getattr(row, attribute)) for row in rows)
                if samples := [(moment, value) for moment, value in values if value is not None]:
                    yield TimeSeries(metric=metric, labels=labels, samples=samples)


def _labels(replay: Replay, gpu: int) -> dict[str, str]:
    return {
        "job": "dcgm-exporter",
        "instance": f"{replay.node}:9400",
        "gpu": str(gpu),
        "UUID": replay.uuid(gpu),
        "device": f"nvidia{gpu}",
        "modelName": replay.run.model,
        "Hostname": replay.node,
        "namespace": NAMESPACE,
        "pod": replay.pod,
        "container": "main",
    }
