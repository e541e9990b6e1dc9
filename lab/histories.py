"""A history that is planned to the second, as the series of dcgm-exporter and kube-state-metrics.

kube-state-metrics' series are shaped after its source, since the lab does not run it.
"""

import itertools
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from kubectl_gputop.demo.gpus import Gpu
from lab.remote_write import STALE, RegularSeries

_KUBE_STATE = {"job": "kube-state-metrics", "instance": "ksm:8080"}
_EXPORTER = {"job": "dcgm-exporter"}


@dataclass(frozen=True, kw_only=True)
class Run:
    """One pod. Its times, like all in a history, are seconds before the history's end."""

    path: str
    start: int
    end: int = 0
    node: str = "n1"
    gpus: Sequence[int] = (0,)
    duty: int = 80
    spins_from: int = 0
    uid: str = field(default_factory=lambda: str(uuid.uuid4()))
    controller: tuple[str, str] | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    requests: Mapping[str, float] | None = None
    outcome: str | None = None
    """With an outcome, its object stays for ten minutes after its end."""
    is_named: bool = True
    """Whether the exporter names it. On a time-sliced card it may name only one pod."""

    @property
    def identity(self) -> dict[str, str]:
        namespace, name = self.path.split("/")
        return {"namespace": namespace, "pod": name, "uid": self.uid}


@dataclass(kw_only=True)
class History:
    """The `seconds` before `end`, scraped every `step` seconds."""

    end: int
    seconds: int
    runs: Sequence[Run]
    cards: Mapping[str, int] = field(default_factory=lambda: {"n1": 1})
    models: Mapping[str, str] = field(default_factory=dict)
    slots: Mapping[str, int] = field(default_factory=dict)
    """How often a node advertises each card."""
    step: int = 30
    holes: Sequence[tuple[int, int]] = ()
    """When nothing was scraped."""
    outages: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """When a node's exporter was silent."""
    states: Mapping[tuple[str, str], Mapping[int, float]] = field(default_factory=dict)
    """For a node and `Ready`, another condition or `cordoned`, the value from each time on."""
    xids: Mapping[tuple[str, int], Mapping[int, float]] = field(default_factory=dict)

    def gauge(
        self, metric: str, labels: Mapping[str, str], values: Mapping[int, float], end: int = 0, node: str = ""
    ) -> Iterator[RegularSeries]:
        """Yield the scrapes of a series that has each of the values from its time on. `node` is an exporter's."""
        silences = [*self.holes, *([self.outages[node]] if node in self.outages else ())]
        start = min(max(values), self.seconds)
        edges = {start, end, *(edge for silence in silences for edge in silence if end < edge < start)}
        labels = {**labels, **(_EXPORTER | {"instance": f"{node}:9400"} if node else _KUBE_STATE)}
        for first, last in itertools.pairwise(sorted(edges, reverse=True)):
            # Scrapes come 7 seconds after each step, so that none falls on the edge of a window.
            times = range(self.end - first + (7 + first - self.end) % self.step, self.end - last, self.step)
            if start <= end or not times or any(until < first <= since for since, until in silences):
                continue
            samples = [values[min(ago for ago in values if ago >= self.end - time)] for time in times]
            if last:
                times, samples = range(times.start, times[-1] + self.step + 1, self.step), [*samples, STALE]
            yield RegularSeries(metric=metric, labels=labels, times=times, values=samples)

    def series(self) -> Iterator[RegularSeries]:
        return itertools.chain(self.exporter_series(), self.kube_state_series())

    def exporter_series(self) -> Iterator[RegularSeries]:
        for node, count in self.cards.items():
            for index in range(count):
                yield from _joined(self._card_series(node, index))

    def _card_series(self, node: str, index: int) -> Iterator[RegularSeries]:
        runs = [run for run in self.runs if run.node == node and index in run.gpus and run.is_named]
        card = Gpu(node, index).labels() | {"DCGM_FI_DRIVER_VERSION": "580.82.07"}
        card["modelName"] = self.models.get(node, card["modelName"])
        xids = {self.seconds: 0} | dict(self.xids.get((node, index), {}))
        edges = {self.seconds, 0, *(min(edge, self.seconds) for run in runs for edge in (run.start, run.end))}
        for start, end in itertools.pairwise(sorted(edges, reverse=True)):
            for run in [run for run in runs if run.end < start <= run.start] or [None]:
                holder = {key: run.identity[key] for key in ("namespace", "pod")} if run else {}
                duty, spins_from = (run.duty, run.spins_from) if run else (0, 0)
                for metric, values in (
                    ("GPU_UTIL", {self.seconds: duty, spins_from: 100}),
                    ("MEM_COPY_UTIL", {self.seconds: duty // 2, spins_from: 0}),
                    ("XID_ERRORS", xids),
                ):
                    present = {start: values[min(ago for ago in values if ago >= start)]}
                    present |= {ago: value for ago, value in values.items() if ago < start}
                    yield from self.gauge(f"DCGM_FI_DEV_{metric}", card | holder, present, end, node)

    def kube_state_series(self) -> Iterator[RegularSeries]:
        for run in self.runs:
            yield from self._pod_series(run)
        always = self.seconds
        yield from self.gauge("up", {}, {always: 1})
        for node, count in self.cards.items():
            capacity = {always: count * self.slots.get(node, 1)}
            yield from self.gauge("kube_node_status_capacity", {"node": node, "resource": "nvidia_com_gpu"}, capacity)
        for (node, state), values in ({(node, "Ready"): {} for node in self.cards} | dict(self.states)).items():
            values = {always: float(state.endswith("Ready"))} | dict(values)
            if state == "cordoned":
                yield from self.gauge("kube_node_spec_unschedulable", {"node": node}, values)
                continue
            for status, of_status in (("true", values), ("false", {ago: 1 - value for ago, value in values.items()})):
                labels = {"node": node, "condition": state, "status": status}
                yield from self.gauge("kube_node_status_condition", labels, of_status)

    def _pod_series(self, run: Run) -> Iterator[RegularSeries]:
        deleted, present = max(0, run.end - 600) if run.outcome else run.end, {run.start: 1.0}
        for resource, amount in (run.requests or {"nvidia_com_gpu": len(run.gpus)}).items():
            labels = run.identity | {"node": run.node, "container": "main", "resource": resource}
            yield from self.gauge("kube_pod_container_resource_requests", labels, {run.start: amount}, deleted)
        owner = dict(zip(("owner_kind", "owner_name"), run.controller or (), strict=False))
        yield from self.gauge("kube_pod_owner", run.identity | owner, present, deleted)
        labels = {f"label_{key}": value for key, value in run.labels.items()}
        yield from self.gauge("kube_pod_labels", run.identity | labels, present, deleted)
        if run.outcome:
            phase = run.identity | {"phase": run.outcome}
            yield from self.gauge("kube_pod_status_phase", phase, {run.start: 0, run.end: 1}, deleted)


def _joined(parts: Iterator[RegularSeries]) -> Iterator[RegularSeries]:
    """Leave out the stale marker where a series goes on after all, as it does when a second pod joins its card."""
    parts = list(parts)
    starts = {(part.metric, *part.labels.items(), part.times.start) for part in parts}
    for part in parts:
        goes_on = part.values[-1] is STALE and (part.metric, *part.labels.items(), part.times[-1]) in starts
        yield RegularSeries(**vars(part) | {"times": part.times[:-1], "values": part.values[:-1]}) if goes_on else part
