"""A seeded random week of jobs, as the series that Prometheus would hold and the hours that were planted in them.

The hours are added up from the plan, minute by minute, and share no code with `usage`. kube-state-metrics' series are
shaped after its source, since the lab does not run it.
"""

import itertools
import random
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from lab.monitoring import EXPORTER_LABELS
from lab.remote_write import STALE, RegularSeries

HOUR = 60
WEEK = 168 * HOUR
"""Times within the week are whole minutes from its start."""
MODELS = {"NVIDIA H100 80GB HBM3": 700, "NVIDIA L40S": 350}
"""Each model's watts at full duty."""
_IDLE_WATTS = 60
_IDLE_PERCENT = 5
_NAMESPACES = ("nlp", "vision", "speech")
_OWNERS = ("alice", "bob", "carol", None)
_PHASES = ("Pending", "Running", "Succeeded", "Failed", "Unknown")
_SUFFIX_LETTERS = "bcdfghjklmnpqrstvwxz"
_MIG_NODE = "node-mig"
# DCGM reports this for a value that it could not read.
_BLANK = 0x7FFFFFF0


@dataclass(frozen=True, kw_only=True)
class Pod:
    """One pod. It is bound to a node during `held`, and exists in the API during `exists`."""

    namespace: str
    job: str
    name: str
    uid: str
    controller: tuple[str, str] = ("", "")
    owner: str | None = None
    node: str = ""
    gpus: Sequence[int]
    """The indexes of its cards on the node, or of its MIG instances."""
    held: range
    exists: range
    duty: Sequence[int] = ()
    """The duty of each of its cards, for each minute of `held`."""


@dataclass(kw_only=True)
class Planted:
    """The true GPU-hours and energy of some pods."""

    held: float = 0
    sampled: float = 0
    busy: float = 0
    idle: float = 0
    shares: float = 0
    energy_kwh: float = 0


@dataclass(frozen=True, kw_only=True)
class _Scraper:
    labels: dict[str, str]
    offset_seconds: int
    renames: bool = False


@dataclass(kw_only=True)
class Week:
    """The week before `end`. Each node has two lanes of GPUs, and in each lane one job follows another."""

    seed: int
    end: int
    nodes: int = 3
    gpus_per_node: int = 4
    step_minutes: int = 2
    job_hours: tuple[float, float] = (10, 30)
    duplicated: bool = True
    """An HA pair scrapes everything, and a second job scrapes the first node's exporter as well."""
    other_pods: int = 4
    """How many pods without GPUs run throughout."""
    pods: list[Pod] = field(init=False, default_factory=list)

    def __post_init__(self) -> None:
        self.start = self.end - WEEK * 60
        self._random = random.Random(self.seed)
        self._numbers = itertools.count()
        self._models = {f"node-{n}": list(MODELS)[n % len(MODELS)] for n in range(self.nodes)}
        outage_start = self._random.randrange(30 * HOUR, 60 * HOUR)
        self._outages = {"node-0": range(outage_start, outage_start + self._random.randrange(5 * HOUR, 8 * HOUR))}
        half = self.gpus_per_node // 2
        lanes = [(node, range(first, first + half)) for node in self._models for first in (0, half)]
        self._plan_rollout(*lanes[0])
        self._plan_reused_name(*lanes[2])
        for node, gpus in [lanes[1], *lanes[3:]]:
            self._plan_jobs(node, gpus)
        self._plan_shares_and_waiting()

    def planted(self, key: Callable[[Pod], object]) -> dict[object, Planted]:
        """Add up the hours of the pods that were ever bound, by `key`."""
        groups: dict[object, Planted] = defaultdict(Planted)
        for pod in (pod for pod in self.pods if pod.held):
            hours, weight = groups[key(pod)], len(pod.gpus) / HOUR
            if pod.node == _MIG_NODE:
                hours.shares += weight * len(pod.held)
                continue
            outage = self._outages.get(pod.node, ())
            duties = [duty for minute, duty in zip(pod.held, pod.duty, strict=True) if minute not in outage]
            hours.held += weight * len(pod.held)
            hours.sampled += weight * len(duties)
            hours.busy += weight * sum(duties) / 100
            hours.idle += weight * sum(duty <= _IDLE_PERCENT for duty in duties)
            hours.energy_kwh += weight * sum(self._watts(pod.node, duties)) / 1000
        return dict(groups)

    def model(self, pod: Pod) -> str:
        return self._models.get(pod.node, next(iter(MODELS)))

    def _suffix(self, length: int = 5) -> str:
        return "".join(self._random.choices(_SUFFIX_LETTERS, k=length))

    def _duties(self, minutes: int) -> list[int]:
        """Return two levels of duty in turn, each of which lasts a third of the pod's time or more."""
        cut = self._random.randint(minutes // 3, 2 * minutes // 3)
        levels = self._random.choice([(95, 95), (90, 0), (0, 70), (40, 85), (0, 0), (80, 60)])
        duties: list[int] = []
        for level, length in zip(levels, (cut, minutes - cut), strict=True):
            duties += self._random.choices(range(level - 4, level + 5), k=length) if level else [0] * length
        return duties

    def _add(self, held: range, *, waits: int = 0, lingers: int = 0, **fields) -> None:
        exists = range(max(0, held.start - waits), min(WEEK, held.stop + lingers))
        uid = str(uuid.UUID(int=self._random.getrandbits(128), version=4))
        self.pods.append(Pod(uid=uid, held=held, exists=exists, duty=self._duties(len(held)), **fields))

    def _plan_rollout(self, node: str, gpus: range) -> None:
        """Plan a Deployment whose first pod lives through the exporter's outage."""
        rollout = self._random.randrange(80 * HOUR, 140 * HOUR)
        for held in (range(rollout), range(rollout, WEEK)):
            replica_set = f"serve-{self._suffix(10)}"
            names = {"namespace": "nlp", "job": "serve", "name": f"{replica_set}-{self._suffix()}"}
            self._add(held, controller=("ReplicaSet", replica_set), owner="alice", node=node, gpus=gpus, **names)

    def _plan_reused_name(self, node: str, gpus: range) -> None:
        """Let two people use the same name in turn, on the same cards."""
        handover = self._random.randrange(50 * HOUR, 100 * HOUR)
        for owner, held in (("dave", range(5 * HOUR, handover)), ("erin", range(handover + 3 * HOUR, 160 * HOUR))):
            self._add(held, namespace="vision", job="scratch", name="scratch", owner=owner, node=node, gpus=gpus)

    def _plan_jobs(self, node: str, gpus: range) -> None:
        """Plan jobs that wait before they are bound. Every other one is deleted only long after it has ended."""
        shortest, longest = (round(hours * HOUR) for hours in self.job_hours)
        start = self._random.randrange(shortest)
        while start + shortest <= WEEK:
            held, number = range(start, min(WEEK, start + self._random.randint(shortest, longest))), next(self._numbers)
            job = f"train{number}"
            kind, suffix = self._random.choice([("Job", self._suffix()), ("PyTorchJob", "master-0")])
            self._add(
                held,
                waits=self._random.randrange(shortest // 2),
                lingers=number % 2 * self._random.randint(shortest, longest),
                namespace=self._random.choice(_NAMESPACES),
                job=job,
                name=f"{job}-{suffix}",
                controller=(kind, job),
                owner=_OWNERS[number % len(_OWNERS)],
                node=node,
                gpus=gpus,
            )
            start = held.stop + self._random.randrange(shortest // 3)

    def _plan_shares_and_waiting(self) -> None:
        for job, instances in (("slicea", [1]), ("sliceb", [2, 3])):
            held = range(self._random.randrange(40 * HOUR), self._random.randrange(100 * HOUR, WEEK))
            names = {"namespace": "speech", "job": job, "name": f"{job}-{self._suffix()}"}
            self._add(held, controller=("Job", job), owner="carol", node=_MIG_NODE, gpus=instances, **names)
        self._add(range(WEEK, WEEK), waits=90 * HOUR, namespace="nlp", job="toobig", name="toobig", gpus=range(16))

    def _watts(self, node: str, duties: Sequence[int]) -> list[float]:
        per_percent = (MODELS[self._models[node]] - _IDLE_WATTS) / 100
        return [_IDLE_WATTS + per_percent * duty for duty in duties]

    def _scrapers(self, job: str) -> list[_Scraper]:
        if not self.duplicated:
            return [_Scraper(labels={"job": job}, offset_seconds=7)]
        return [
            _Scraper(labels={"job": job, "prometheus_replica": f"prometheus-{n}"}, offset_seconds=offset)
            for n, offset in enumerate((7, 7 + self.step_minutes * 30 + 11))
        ]

    def _scraped(
        self, scraper: _Scraper, metric: str, labels: dict[str, str], minutes: range, values: Sequence[float]
    ) -> Iterator[RegularSeries]:
        """Yield what is scraped of one value a minute. The first scrape that lacks the series marks it stale."""
        step, (phase, seconds) = self.step_minutes, divmod(scraper.offset_seconds, 60)
        skipped = (phase - minutes.start) % step
        if not (samples := list(values[skipped::step])):
            return
        first = minutes.start + skipped
        if first + len(samples) * step < WEEK:
            samples.append(STALE)
        if scraper.renames:
            labels = {f"exported_{name}" if name in EXPORTER_LABELS else name: text for name, text in labels.items()}
        first_time = self.start + first * 60 + seconds
        times = range(first_time, first_time + len(samples) * step * 60, step * 60)
        yield RegularSeries(metric=metric, labels=labels | scraper.labels, times=times, values=samples)

    def exporter_series(self) -> Iterator[RegularSeries]:
        """Yield dcgm-exporter's series. One label set may come in several parts, oldest first."""
        by_card = defaultdict(list)
        for pod in self.pods:
            for gpu in pod.gpus:
                by_card[pod.node, gpu].append(pod)
        for node in self._models:
            for gpu in range(self.gpus_per_node):
                yield from self._card_series(node, gpu, by_card[node, gpu])
        for pod in (pod for pod in self.pods if pod.node == _MIG_NODE):
            for instance, scraper in itertools.product(pod.gpus, self._scrapers("dcgm-exporter")):
                labels = _card_labels(_MIG_NODE, 0, self.model(pod), pod)
                labels |= {"GPU_I_ID": str(instance), "GPU_I_PROFILE": "1g.10gb"}
                # A MIG instance has no DCGM_FI_DEV_GPU_UTIL.
                activity = [duty / 100 for duty in pod.duty]
                yield from self._scraped(scraper, "DCGM_FI_PROF_GR_ENGINE_ACTIVE", labels, pod.held, activity)
                yield from self._scraped(scraper, "DCGM_FI_DEV_FB_USED", labels, pod.held, [4096] * len(pod.held))

    def _card_series(self, node: str, gpu: int, pods: list[Pod]) -> Iterator[RegularSeries]:
        duties = [0] * WEEK
        for pod in pods:
            duties[pod.held.start : pod.held.stop] = pod.duty
        watts, outage = self._watts(node, duties), self._outages.get(node, range(0))
        millijoules = [power * 60_000 for power in watts]
        # The outage ends with a reload of the driver, which resets the energy counter.
        energy = [
            *itertools.accumulate(millijoules[: outage.stop], initial=9e11),
            *itertools.accumulate(millijoules[outage.stop :]),
        ]
        energy[outage.stop] = 0
        scrapers = self._scrapers("dcgm-exporter")
        if node == "node-0":
            duties[10 * HOUR : 10 * HOUR + self.step_minutes] = [_BLANK] * self.step_minutes
            if self.duplicated:
                labels = scrapers[0].labels | EXPORTER_LABELS | {"job": "gpu-operator"}
                scrapers.append(_Scraper(labels=labels, offset_seconds=41, renames=True))
        metrics: dict[str, Sequence[float]] = {
            "DCGM_FI_DEV_GPU_UTIL": duties,
            "DCGM_FI_DEV_POWER_USAGE": watts,
            "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION": energy,
            "DCGM_FI_DEV_FB_USED": [30_000] * WEEK,
            "DCGM_FI_DEV_MEM_COPY_UTIL": [duty // 2 for duty in duties],
            "DCGM_FI_DEV_XID_ERRORS": [0] * WEEK,
        }
        edges = {
            0,
            WEEK,
            outage.start,
            outage.stop,
            *(edge for pod in pods for edge in (pod.held.start, pod.held.stop)),
        }
        for start, stop in itertools.pairwise(sorted(edges)):
            if start not in outage:
                holder = next((pod for pod in pods if start in pod.held), None)
                labels = _card_labels(node, gpu, self._models[node], holder)
                for scraper, (metric, values) in itertools.product(scrapers, metrics.items()):
                    yield from self._scraped(scraper, metric, labels, range(start, stop), values[start:stop])

    def kube_state_series(self) -> Iterator[RegularSeries]:
        """Yield kube-state-metrics' series, with the pod label `owner` on its allow-list."""
        always = range(WEEK)
        others = [
            Pod(
                namespace="web",
                job="web",
                name=f"web-{n}",
                uid=f"web-{n}",
                node="cpu",
                gpus=(),
                held=always,
                exists=always,
            )
            for n in range(self.other_pods)
        ]
        for pod, scraper in itertools.product([*self.pods, *others], self._scrapers("kube-state-metrics")):
            for metric, labels, minutes, values in _pod_state(pod):
                yield from self._scraped(scraper, metric, labels | {"instance": "ksm:8080"}, minutes, values)
        for node, scraper in itertools.product(self._models, self._scrapers("kube-state-metrics")):
            for metric, labels, value in (
                ("kube_node_status_capacity", {"resource": "nvidia_com_gpu"}, self.gpus_per_node),
                ("kube_node_status_condition", {"condition": "Ready", "status": "true"}, 1),
                ("kube_node_spec_unschedulable", {}, 0),
            ):
                yield from self._scraped(scraper, metric, labels | {"node": node}, always, [value] * WEEK)


def _card_labels(node: str, gpu: int, model: str, pod: Pod | None) -> dict[str, str]:
    return {
        "instance": f"{node}:9400",
        "gpu": str(gpu),
        "UUID": f"GPU-{uuid.uuid5(uuid.NAMESPACE_URL, f'{node}/{gpu}')}",
        "device": f"nvidia{gpu}",
        "modelName": model,
        "Hostname": node,
        **({"namespace": pod.namespace, "pod": pod.name, "container": "main"} if pod else {}),
    }


def _pod_state(pod: Pod) -> Iterator[tuple[str, dict[str, str], range, Sequence[float]]]:
    """Yield the metric, labels, minutes and values of each series. A request stays until the pod is deleted."""
    identity = {"namespace": pod.namespace, "pod": pod.name, "uid": pod.uid}
    waiting, bound = range(pod.exists.start, pod.held.start), range(pod.held.start, pod.exists.stop)
    resource = "nvidia_com_mig_1g_10gb" if pod.node == _MIG_NODE else "nvidia_com_gpu"
    requests = [("cpu", "core", 4), *([(resource, "integer", len(pod.gpus))] if pod.gpus else [])]
    for minutes, node in ((waiting, {}), (bound, {"node": pod.node})):
        yield "kube_pod_info", identity | node, minutes, [1] * len(minutes)
        for name, unit, amount in requests:
            labels = identity | node | {"container": "main", "resource": name, "unit": unit}
            yield "kube_pod_container_resource_requests", labels, minutes, [amount] * len(minutes)
    lengths = {"Pending": len(waiting), "Running": len(pod.held), "Succeeded": len(bound) - len(pod.held)}
    for phase in _PHASES:
        values: list[float] = []
        for current, length in lengths.items():
            values += [float(current == phase)] * length
        yield "kube_pod_status_phase", identity | {"phase": phase}, pod.exists, values
    ones, (kind, name) = [1] * len(pod.exists), pod.controller
    controller = {"owner_kind": kind, "owner_name": name, "owner_is_controller": "true"} if kind else {}
    yield "kube_pod_owner", identity | controller, pod.exists, ones
    yield "kube_pod_labels", identity | ({"label_owner": pod.owner} if pod.owner else {}), pod.exists, ones
    if kind == "ReplicaSet":
        deployment = controller | {"owner_kind": "Deployment", "owner_name": pod.job}
        yield "kube_replicaset_owner", {"namespace": pod.namespace, "replicaset": name} | deployment, pod.exists, ones
    elif kind == "Job":
        yield "kube_job_owner", {"namespace": pod.namespace, "job_name": name}, pod.exists, ones
