"""Fetches the CPU and host memory of pods, and sums them up for the containers that hold the GPUs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from msgspec.structs import replace

from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.model.containers import ContainerMetric, ContainerQuery, ContainerSeries, HostUse, Limits
from kubectl_gputop.model.devices import PodKey
from kubectl_gputop.model.history import History, Point
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.samples import FRESH_SECONDS
from kubectl_gputop.model.units import MINUTE

STEP_SECONDS = 2 * MINUTE
# The series of a container that has ended lingers for this long beside that of its successor.
_LINGER_SECONDS = 5 * MINUTE


class LimitedPoints:
    """The series of what has limits of its own: a container, or all of a pod's containers together."""

    def __init__(self, limits: Limits, all_series: Iterable[ContainerSeries], start: float, now: float) -> None:
        self.limits, self._now = limits, now
        self._values: dict[ContainerMetric, dict[float, list[float]]] = defaultdict(lambda: defaultdict(list))
        for series in all_series:
            for time, value in series.points if limits.container in ("", series.container) else ():
                if time >= start:
                    self._values[series.metric][time].append(value)

    def points(self, metric: ContainerMetric) -> list[Point]:
        combine = max if metric is ContainerMetric.THROTTLED else sum
        return [(time, combine(values)) for time, values in sorted(self._values.get(metric, {}).items())]

    def use(self, seconds: float) -> HostUse:
        """Return the latest memory, and the mean CPU of these last seconds."""

        def mean(metric: ContainerMetric, seconds: float) -> float | None:
            points = self.points(metric)
            if not points or points[-1][0] < self._now - STEP_SECONDS - FRESH_SECONDS:
                return None
            return fmean(value for time, value in points if time >= points[-1][0] - seconds)

        return HostUse(
            cpu_cores=mean(ContainerMetric.CPU, seconds),
            cpu_limit_cores=self.limits.cpu_cores,
            throttled_percent=mean(ContainerMetric.THROTTLED, seconds),
            memory_bytes=mean(ContainerMetric.WORKING_SET, 0),
            memory_limit_bytes=self.limits.memory_bytes,
        )


class PodPoints:
    """The series of the containers that hold one pod's GPUs, or of the whole pod if only that has limits."""

    def __init__(self, pod: Pod, all_series: Sequence[ContainerSeries], now: float) -> None:
        request = pod.gpu_request
        own = [limits for limits in request.limits if limits.container in request.containers]
        whole = [limits for limits in request.limits if not limits.container and any(limits[1:])]
        start = (pod.running_since or now) + (_LINGER_SECONDS if pod.restarts else 0)
        in_force = own if any(any(limits[1:]) for limits in own) else whole or own
        self.parts = [LimitedPoints(limits, all_series, start, now) for limits in in_force]

    def use(self, seconds: float = 0) -> HostUse:
        return nearest_to_limits([part.use(seconds) for part in self.parts])


def nearest_to_limits(uses: Sequence[HostUse]) -> HostUse:
    """Return the CPU that is nearest to its limit, with the memory that is."""

    def nearness(used: float | None, limit: float | None) -> tuple[float, float]:
        return (used or 0) / limit if limit else 0, -1 if used is None else used

    cpu = max(uses, key=lambda use: nearness(use.cpu_cores, use.cpu_limit_cores), default=HostUse())
    memory = max(uses, key=lambda use: nearness(use.memory_bytes, use.memory_limit_bytes), default=HostUse())
    return replace(cpu, memory_bytes=memory.memory_bytes, memory_limit_bytes=memory.memory_limit_bytes)


def read_pod_points(
    snapshot: Snapshot, history: History, pods: Iterable[Pod], metrics: Iterable[ContainerMetric], seconds: float
) -> dict[PodKey, PodPoints]:
    """Return the points of those pods that run. In a store of several clusters, no series is surely theirs."""
    running = {pod.key: pod for pod in pods if pod.phase == "Running"}
    query = ContainerQuery(
        metrics=tuple(metrics), pods=frozenset(running), seconds=seconds, step_seconds=STEP_SECONDS, end=snapshot.now
    )
    by_pod = defaultdict(list)
    for series in history.container_history(query) if running and len(snapshot.samples.clusters) < 2 else ():
        by_pod[series.pod].append(series)
    return {key: PodPoints(pod, by_pod[key], snapshot.now) for key, pod in running.items()}


def read_latest_points(snapshot: Snapshot, history: History, job: Job) -> dict[PodKey, PodPoints]:
    metrics = ContainerMetric.CPU, ContainerMetric.THROTTLED, ContainerMetric.WORKING_SET
    return read_pod_points(snapshot, history, job.allocated_pods(), metrics, STEP_SECONDS)


def with_host_use(job: Job, by_pod: Mapping[PodKey, PodPoints]) -> Job:
    instances = tuple(
        replace(instance, host=points.use()) if (points := by_pod.get(instance.pod.key)) else instance
        for instance in job.instances
    )
    return replace(job, instances=instances)
