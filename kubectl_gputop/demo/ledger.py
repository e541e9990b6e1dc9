"""Gives the ledger's arithmetic the demo's last week, as a Prometheus with kube-state-metrics would remember it."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

from kubectl_gputop.accounting.allocations import Allocation
from kubectl_gputop.accounting.capacity import CapacityTally
from kubectl_gputop.accounting.chunks import Grid
from kubectl_gputop.accounting.listed_pods import ListedPod
from kubectl_gputop.accounting.pod_records import build_records
from kubectl_gputop.accounting.time_intervals import Measurement, intersect, subtract
from kubectl_gputop.demo.gpus import Gpu
from kubectl_gputop.demo.past import TEAMS, DemoPod, demo_changes, demo_pods
from kubectl_gputop.demo.scenario import Scenario
from kubectl_gputop.metrics.exporters import DCGM_EXPORTER
from kubectl_gputop.model.ledger import Basis, Interval, Ledger, LedgerQuery
from kubectl_gputop.model.units import DAY, HOUR, MINUTE
from kubectl_gputop.rules.spinning import is_spin

_RETENTION_SECONDS = 7 * DAY + HOUR
_MIN_PROBES = 170
_MAX_PROBE_SECONDS = 20 * MINUTE
# The exporter was down between these times before the program started.
_OUTAGE_AGES = (3.7 * DAY, 3.45 * DAY)


def demo_ledger(query: LedgerQuery, now: float) -> Ledger:
    scenario = Scenario.at(int(now))
    start = max(query.start, scenario.start - _RETENTION_SECONDS)
    if start >= query.end:
        return Ledger(source="demo", basis=Basis.KUBE_STATE_METRICS, covered_from=None)
    outage = scenario.start - _OUTAGE_AGES[0], scenario.start - _OUTAGE_AGES[1]
    models = {gpu.node: gpu.model for gpu in scenario.gpus}
    listed, allocations = [], []
    for pod in demo_pods(scenario, now):
        if not query.covers(pod.key):
            continue
        held = intersect([(pod.start, pod.end)], [(start, query.end)])
        listed.append(_listed_pod(pod, held, query.keys))
        for gpu in pod.gpus:
            allocation = Allocation(pod=pod.key, device=(gpu.uuid, None), schema=DCGM_EXPORTER, labels={})
            allocation.model, allocation.measurements = models[gpu.node], list(_probes(gpu, held, outage, query))
            allocation.spins = _spins(gpu, allocation.measurements) if query.with_spins else None
            allocation.idle_intervals = [entry[:2] for entry in allocation.measurements if entry.idle]
            allocations.append(allocation)
    pods = tuple(build_records(listed, allocations, query, missing=()))
    teams = {namespace: {"team": team} for namespace, team in TEAMS.items() if "team" in query.keys}
    capacity = CapacityTally(Grid.of(query))
    capacity.cards[None] = dict.fromkeys(
        range(int(start // capacity.step + 1) * capacity.step, int(query.end) + 1, capacity.step), len(scenario.gpus)
    )
    return Ledger(
        source="demo",
        basis=Basis.KUBE_STATE_METRICS,
        covered_from=start,
        pods=pods,
        namespace_labels=teams,
        capacity=capacity.buckets({}, (), ()) if query.with_capacity else None,
        changes=tuple(demo_changes(scenario)),
        gpu_nodes=frozenset(models),
        nodes_with_xids=frozenset(models),
    )


def _spins(gpu: Gpu, measurements: Sequence[Measurement]) -> list[Interval]:
    """Look at each minute of the last hour, since only a job that hangs now has ever spun."""
    end = measurements[-1].end if measurements else 0
    moments = (end - minutes * MINUTE for minutes in range(60))
    return [
        (time - MINUTE, time) for time in moments if is_spin(gpu.load.duty(time - 30), gpu.memory_activity(time - 30))
    ]


def _listed_pod(pod: DemoPod, held: list[Interval], keys: tuple[str, ...]) -> ListedPod:
    metadata, phase = pod.pod["metadata"], pod.pod["status"]["phase"]
    return ListedPod(
        pod=pod.key,
        uid=metadata["uid"],
        node=pod.pod["spec"]["nodeName"],
        listed=held,
        outcome=phase if phase in ("Succeeded", "Failed") else None,
        containers={"main": {"nvidia_com_gpu": len(pod.gpus)}},
        owners=pod.owners,
        labels={key: value for key, value in metadata["labels"].items() if key in keys},
    )


def _probes(gpu: Gpu, held: list[Interval], outage: Interval, query: LedgerQuery) -> Iterator[Measurement]:
    """Cut the time that has samples into equal parts. The sample in the middle of each part stands for it."""
    for start, end in subtract(held, [outage]):
        count = math.ceil((end - start) / min(_MAX_PROBE_SECONDS, (query.end - query.start) / _MIN_PROBES))
        edges = [start + (end - start) * index / count for index in range(count + 1)]
        for first, last in pairwise(edges):
            moment = (first + last) / 2
            duty = gpu.load.duty(moment)
            yield Measurement(first, last, duty / 100, duty <= query.idle_below_percent, gpu.steady_watts(moment, duty))
