"""What each pod held and used over a past period, as Prometheus remembers it."""

import math
from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import Protocol

from msgspec import Struct

from kubectl_gputop.model.cluster import ClusterState
from kubectl_gputop.model.devices import IDLE_PERCENT, PodKey
from kubectl_gputop.model.history import History
from kubectl_gputop.model.timeline import Change
from kubectl_gputop.model.units import MINUTE
from kubectl_gputop.model.warnings import ReportWarning

COVERAGE_SLACK_SECONDS = 10 * MINUTE
"""A store's first sample may come this long after the start of a period that it covers."""

Interval = tuple[float, float]
"""A start and an end."""


class Basis(StrEnum):
    """What tells which pod held which GPUs."""

    KUBE_STATE_METRICS = "kube-state-metrics"
    EXPORTER = "exporter"


class Hours(Struct, frozen=True, kw_only=True, gc=False):
    """GPU-hours. Shares are counted apart, and are in none of the other numbers."""

    held: float = 0
    sampled: float = 0
    """The part of `held` that has a duty sample. The rest is unknown, not idle."""
    busy: float = 0
    """The sampled hours, weighted by duty."""
    idle: float = 0
    """The sampled hours at or below the threshold."""
    spinning: float | None = None
    """The part of `busy` in which GPUs only waited for other ranks. None if memory activity is not exported."""
    shares: float = 0
    share_cards: float = 0
    """What the shares come to in whole cards, as far as their fractions are known."""
    energy_kwh: float | None = None

    @property
    def wasted(self) -> float:
        return self.idle + (self.spinning or 0)

    @property
    def sampled_percent(self) -> float | None:
        return min(100.0, 100 * self.sampled / self.held) if self.held else None

    @property
    def mean_duty_percent(self) -> float | None:
        return 100 * self.busy / self.sampled if self.sampled else None


def total_hours(parts: Iterable[Hours]) -> Hours:
    parts = list(parts)
    energies = [part.energy_kwh for part in parts if part.energy_kwh is not None]
    spins = [part.spinning for part in parts if part.spinning is not None]
    return Hours(
        spinning=math.fsum(spins) if spins else None,
        share_cards=math.fsum(part.share_cards for part in parts),
        held=math.fsum(part.held for part in parts),
        sampled=math.fsum(part.sampled for part in parts),
        busy=math.fsum(part.busy for part in parts),
        idle=math.fsum(part.idle for part in parts),
        shares=math.fsum(part.shares for part in parts),
        energy_kwh=math.fsum(energies) if energies else None,
    )


class Bucket(Struct, frozen=True, gc=False):
    """GPU-hours within one interval of the period, for a chart."""

    start: float
    end: float
    held: float
    sampled: float
    busy: float


class PodRecord(Struct, frozen=True, kw_only=True, gc=False):
    """One pod's use of GPUs in the period. It may since have been deleted."""

    namespace: str
    name: str
    uid: str | None = None
    node: str | None = None
    model: str | None = None
    owners: tuple[tuple[str, str], ...] | None = None
    """The kind and name of its controller, then of that one's, and so on. Empty for none, and None if unknown."""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    """These two have only the query's `keys`, spelled as in the query."""
    job_labels: dict[str, str] = {}
    """The same of its batch Job."""
    has_all_owners: bool = True
    """False if its controller may have had a controller of which there is no series."""
    first_at: float
    last_at: float
    """Between these it held GPUs, to within one of the ledger's buckets."""
    gpus: int = 0
    shares: float = 0
    """These two are what it usually held at one time."""
    outcome: str | None = None
    """`Succeeded` or `Failed`, if kube-state-metrics saw it end before the period did."""
    reason: str | None = None
    """Why it failed, such as `OOMKilled`. Only a query `with_changes` has it."""
    hours: Hours
    spins: tuple[Interval, ...] = ()
    idle_intervals: tuple[Interval, ...] = ()
    """When some of its GPUs spun, and when all were idle for long, if the query asks for these."""
    buckets: tuple[Bucket, ...] = ()


class ExistingPod(Struct, frozen=True, kw_only=True):
    """What Kubernetes says of a pod that exists. It is exact, so it counts before anything that the series say."""

    uid: str
    node: str | None
    start: float
    end: float
    """These two are infinite until they have happened."""
    gpus: int
    shares: float
    has_controller: bool


class LedgerQuery(Struct, frozen=True, kw_only=True):
    start: float
    end: float
    namespace: str | None = None
    pod_prefixes: tuple[str, ...] = ()
    """If any are given, a source may leave out the pods whose names begin with none of them."""
    existing_pods: dict[PodKey, ExistingPod] = {}
    """Each gets a record apart from earlier pods of its name, even where the series have no uid."""
    idle_below_percent: float = IDLE_PERCENT
    keys: tuple[str, ...] = ()
    """The labels and annotations to look up, on pods and namespaces."""
    gpu_resources: tuple[str, ...] = ()
    """The names of --gpu-resource."""
    with_timeline: bool = False
    """A chart will be drawn, so the buckets should be short enough for one."""
    with_capacity: bool = False
    with_holes: bool = False
    with_spins: bool = False
    with_idle_intervals: bool = False
    with_changes: bool = False
    cluster: Callable[[], ClusterState | None] = lambda: None
    """Waits for the cluster as it is now, whose nodes say how they share cards and whose pods say when they ended."""

    def covers(self, pod: PodKey) -> bool:
        return self.namespace in (None, pod[0]) and pod[1].startswith(self.pod_prefixes or "")


class Ledger(Struct, frozen=True, kw_only=True):
    """Every pod that held GPUs in a period."""

    source: str = "prometheus"
    basis: Basis
    covered_from: float | None
    """When the store's samples begin, or the period's start if that is later. None if it has none in the period."""
    pods: tuple[PodRecord, ...] = ()
    namespace_labels: dict[str, dict[str, str]] = {}
    missing: tuple[Interval, ...] = ()
    """The intervals for which the store gave no answer."""
    holes: tuple[Interval, ...] = ()
    """The intervals after `covered_from` for which it has no samples at all."""
    capacity: tuple[Bucket, ...] | None = None
    """The GPU-hours that existed, as `held`. None if that is unknown."""
    changes: tuple[Change, ...] = ()
    without_node_states: tuple[Interval, ...] = ()
    """When the store has other samples, and none of kube-state-metrics on nodes."""
    gpu_nodes: frozenset[str | None] = frozenset()
    nodes_with_xids: frozenset[str | None] = frozenset()
    """The nodes whose exporter would have reported an XID. These two need a query `with_capacity`."""
    warnings: tuple[ReportWarning, ...] = ()


Progress = Callable[[float], None]
"""It is told the fraction of the period that has been read."""


class LedgerSource(Protocol):
    """A source that may remember the past."""

    def ledger(self, query: LedgerQuery, progress: Progress) -> Ledger:
        """Raise GputopError if the source keeps no history, or if no part of the period can be read."""


class PastSource(History, LedgerSource, Protocol):
    """A source of both past samples and the ledger."""
