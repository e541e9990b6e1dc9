"""What the demo's containers use of their nodes, and where their processes are."""

import json
from collections.abc import Iterator, Sequence

from kubectl_gputop.demo.gpus import noise
from kubectl_gputop.demo.scenario import CORES_PER_GPU, GIBIBYTES_PER_GPU, STARVED_POD, Scenario
from kubectl_gputop.model.containers import ContainerMetric, ContainerQuery, ContainerSeries
from kubectl_gputop.model.devices import PodKey
from kubectl_gputop.model.lookups import ExecResult
from kubectl_gputop.model.units import GIB


def container_values(scenario: Scenario, pod: PodKey, time: float) -> dict[ContainerMetric, float]:
    gpus, is_starved = sum(gpu.pod == pod for gpu in scenario.gpus), pod == STARVED_POD
    memory = gpus * GIBIBYTES_PER_GPU * GIB * (0.6 + 0.1 * noise(pod[1], 0))
    return {
        ContainerMetric.CPU: gpus * CORES_PER_GPU * (0.99 if is_starved else 0.4 + 0.05 * noise(pod[1], time)),
        ContainerMetric.THROTTLED: 94 if is_starved else 0,
        ContainerMetric.WORKING_SET: memory,
        ContainerMetric.RSS: 0.8 * memory,
    }


def container_series(scenario: Scenario, query: ContainerQuery) -> list[ContainerSeries]:
    times = [query.end - step * query.step_seconds for step in range(int(query.seconds // query.step_seconds), -1, -1)]
    values = {pod: [container_values(scenario, pod, time) for time in times] for pod in query.pods}
    return [
        ContainerSeries(metric, pod, "main", [(time, row[metric]) for time, row in zip(times, rows, strict=True)])
        for pod, rows in values.items()
        for metric in query.metrics
    ]


def simulated_exec(scenario: Scenario, pod: PodKey, command: Sequence[str]) -> ExecResult:
    """Answer the two scripts of `why --stacks`. The second is given the processes as arguments."""
    job_gpus = [gpu for gpu in scenario.gpus if gpu.pod and gpu.pod[1].partition("-")[0] == pod[1].partition("-")[0]]
    ranks = {rank: gpu.load.duty(scenario.start) > 0 for rank, gpu in enumerate(job_gpus) if gpu.pod == pod}
    lines = (
        _dumps(ranks)
        if command[3:]
        else (
            f"pid={100 + rank} exe=python3 State={'R' if is_busy else 'D'} PPid=1 RANK={rank}"
            for rank, is_busy in ranks.items()
        )
    )
    return ExecResult(0, "\n".join(lines).encode(), "")


def _dumps(ranks: dict[int, bool]) -> Iterator[str]:
    waiting = [("all_reduce", "site-packages/torch/distributed/distributed_c10d.py", 2810), ("train", "train.py", 88)]
    loading = [("load_batch", "data.py", 41), ("train", "train.py", 80)]
    for rank, is_busy in ranks.items():
        frames = [
            {"name": name, "filename": file, "line": line} for name, file, line in (waiting if is_busy else loading)
        ]
        yield f"{100 + rank} {json.dumps([{'frames': frames}])}"
