"""Joins what Kubernetes, kube-state-metrics and the exporters say of each pod's name into a record for each pod."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.accounting.allocations import HANDOVER_SECONDS, Allocation
from kubectl_gputop.accounting.chunks import Grid
from kubectl_gputop.accounting.listed_pods import ListedPod
from kubectl_gputop.accounting.sharing import CardSharing, share_fraction
from kubectl_gputop.accounting.time_intervals import Measurement, before, intersect, subtract, total_seconds, union
from kubectl_gputop.model.devices import PodKey
from kubectl_gputop.model.ledger import Bucket, ExistingPod, Hours, Interval, LedgerQuery, PodRecord
from kubectl_gputop.model.samples import MAX_SCRAPE_SECONDS
from kubectl_gputop.model.units import HOUR, MINUTE

MIN_SPIN_SECONDS = 10 * MINUTE


class _PodUse(Struct):
    """One pod's GPUs and shares over time, and the allocations whose samples are the pod's in some intervals."""

    uid: str | None
    gpus: list[tuple[Interval, float]] = []
    shares: list[tuple[Interval, float]] = []
    devices: list[tuple[Allocation, list[Interval]]] = []

    def hold(self, intervals: Sequence[Interval], gpus: float, shares: float) -> None:
        self.gpus += [(interval, gpus) for interval in intervals if gpus]
        self.shares += [(interval, shares) for interval in intervals if shares]

    def held(self) -> list[Interval]:
        return union(interval for interval, _ in (*self.gpus, *self.shares))


def build_records(
    listed_pods: Iterable[ListedPod],
    allocations: Iterable[Allocation],
    query: LedgerQuery,
    missing: Iterable[Interval],
    sharing: Mapping[str | None, CardSharing] | None = None,
) -> Iterator[PodRecord]:
    """Yield a record for each pod that held something in the part of the period that is not missing."""
    by_name: dict[PodKey, tuple[list[ListedPod], list[Allocation]]] = defaultdict(lambda: ([], []))
    for listed in sorted((listed for listed in listed_pods if listed.listed), key=lambda listed: listed.listed[0]):
        by_name[listed.pod][0].append(listed)
    for allocation in allocations:
        by_name[allocation.pod][1].append(allocation)
    grid, readable, cluster = Grid.of(query), subtract([(query.start, query.end)], missing), query.cluster()
    lifetimes = {
        pod.key: (pod.started_at or math.inf, pod.ended_at or math.inf) for pod in (cluster.pods if cluster else ())
    }
    for pod, (pods, devices) in sorted(by_name.items()):
        if existing := query.existing_pods.get(pod):
            earlier = _uses(pods, devices, before(readable, existing.start), query.gpu_resources)
            uses = [use for use in earlier if _precedes(use, existing)] + _existing_use(existing, devices, readable)
        else:
            # An exporter may go on naming a pod that has ended. One that still exists is the last of its name.
            lifetime = lifetimes.get(pod, (math.inf, math.inf))
            uses = _uses(pods, devices, before(readable, lifetime[1]), query.gpu_resources, union([lifetime]))
        by_uid = {listed.uid: listed for listed in pods}
        for use in uses:
            listed = by_uid.get(use.uid) or ListedPod(pod=pod, uid=use.uid)
            on_node = (sharing or {}).get(_node_of(use, listed), CardSharing())
            yield _record(_as_shares(use) if on_node.splits_cards else use, listed, on_node, grid, query.with_timeline)


def _node_of(use: _PodUse, listed: ListedPod) -> str | None:
    return listed.node or next((allocation.node for allocation, _ in use.devices if allocation.node), None)


def _as_shares(use: _PodUse) -> _PodUse:
    """Count the GPUs as shares, since time-slicing and MIG's single strategy keep the resource's name."""
    devices = [(replace(allocation, is_share=True), intervals) for allocation, intervals in use.devices]
    return _PodUse(use.uid, shares=[*use.shares, *use.gpus], devices=devices)


def _existing_use(existing: ExistingPod, allocations: Iterable[Allocation], readable: list[Interval]) -> list[_PodUse]:
    intervals = intersect(readable, [(existing.start, existing.end)])
    candidates = [allocation for allocation in allocations if allocation.uid in (None, existing.uid)]
    # An earlier pod's series may linger on another node. But not every exporter names nodes as Kubernetes does.
    on_node = [allocation for allocation in candidates if allocation.node == existing.node]
    use = _PodUse(existing.uid)
    for allocation in on_node or candidates:
        # The last sample from before its start counts until the next scrape, and says nothing about this pod.
        overhang = [
            (start, end)
            for start, end, *_ in allocation.measurements
            if start < existing.start < end <= existing.start + MAX_SCRAPE_SECONDS
        ]
        use.devices.append((allocation, subtract(intervals, overhang)))
    use.hold(intervals, existing.gpus, existing.shares)
    return [use] if use.held() else []


def _precedes(use: _PodUse, existing: ExistingPod) -> bool:
    """Tell whether what a name held before the existing pod started was another pod's."""
    if use.uid:
        return use.uid != existing.uid
    start, end = use.held()[0]
    is_early_series = end == existing.start and end - start <= HANDOVER_SECONDS
    # Nothing replaces a bare pod, so only a uid shows that it had a predecessor.
    return existing.has_controller and not is_early_series


def _uses(
    pods: Sequence[ListedPod],
    allocations: Sequence[Allocation],
    readable: list[Interval],
    resources: tuple[str, ...],
    alive: Sequence[Interval] = (),
) -> list[_PodUse]:
    """Return what the pods of one name held: their requests where those are listed, and else their devices.

    `alive` is when the name's pod ran by its own status, if it still exists.
    """
    # Where kube-state-metrics knows the name, it tells whether a pod lived through the exporter's outage.
    lifetimes = [interval for pod in pods for interval in pod.lifetime()] if pods else [(-math.inf, math.inf)]
    on_devices = [
        (allocation, union([*allocation.measured(), *intersect(allocation.outages, lifetimes)]))
        for allocation in allocations
    ]
    uses: dict[str | None, _PodUse] = {}
    explained: list[Interval] = []
    for pod, successor_start in zip(pods, _successor_starts(pods), strict=False):
        # The last sample of a pod counts for one more scrape, into which the next pod of its name may fall.
        requesting = before(pod.requesting(), successor_start)
        intervals = intersect(requesting, readable)
        devices = [(allocation, intervals) for allocation, present in on_devices if intersect(present, intervals)]
        gpus, shares, _ = pod.requested(resources)
        if devices and all(allocation.is_share for allocation, _ in devices):  # Time-slicing keeps the resource's name.
            gpus, shares = 0, gpus + shares
        uses[pod.uid] = _PodUse(pod.uid, devices=devices)
        uses[pod.uid].hold(intervals, gpus, shares)
        explained += union([(pod.ended_at, pod.listed[-1][1])]) + requesting
    for allocation, present in on_devices:
        for interval in intersect(_unexplained(present, explained, alive), readable):
            for uid, part in _by_uid(interval, allocation.uid, pods):
                use = uses.setdefault(uid, _PodUse(uid))
                (use.shares if allocation.is_share else use.gpus).append((part, 1))
                use.devices.append((allocation, [part]))
    return [use for use in uses.values() if use.gpus or use.shares]


def _successor_starts(pods: Sequence[ListedPod]) -> list[float]:
    return [*(pod.listed[0][0] for pod in pods[1:]), math.inf]


def _unexplained(present: list[Interval], explained: list[Interval], alive: Sequence[Interval]) -> Iterator[Interval]:
    """Yield the time that only an exporter tells. Two sources disagree by up to a scrape on each start and end."""
    edges = {edge for interval in explained for edge in interval}
    for start, end in subtract(present, explained):
        if end - start > MAX_SCRAPE_SECONDS or edges.isdisjoint((start, end)):
            yield start, end
        else:
            yield from intersect([(start, end)], alive)


def _by_uid(interval: Interval, uid: str | None, pods: Sequence[ListedPod]) -> Iterator[tuple[str | None, Interval]]:
    """Give time that only an exporter tells to the pods that kube-state-metrics lists in it or right beside it."""
    start, end = interval
    near = [
        pod
        for pod in pods
        if pod.listed[0][0] - MAX_SCRAPE_SECONDS <= end
        and start <= min(pod.ended_at, pod.listed[-1][1]) + MAX_SCRAPE_SECONDS
    ]
    if uid or not near:
        yield uid, interval
        return
    for pod, successor_start in zip(near, _successor_starts(near), strict=True):
        for part in before([(start, end)], successor_start):
            yield pod.uid, part
        start = max(start, successor_start)


class _BucketTally:
    """Adds up one pod's GPU-seconds, bucket by bucket."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._held: dict[float, float] = defaultdict(float)
        self._sampled: dict[float, float] = defaultdict(float)
        self._busy: dict[float, float] = defaultdict(float)
        self._idle = 0.0
        self._joules: float | None = None

    def add_held(self, interval: Interval, gpus: float) -> None:
        for bucket, length in self._grid.by_bucket(*interval):
            self._held[bucket] += length * gpus

    def add_measurements(self, measurements: Iterable[Measurement], within: Interval) -> None:
        for start, end, busy, idle, watts in measurements:
            for bucket, length in self._grid.by_bucket(max(start, within[0]), min(end, within[1])):
                if watts is not None:
                    self._joules = (self._joules or 0) + watts * length
                if busy is not None:
                    self._sampled[bucket] += length
                    self._busy[bucket] += length * busy
                    self._idle += length * idle

    def buckets(self) -> Iterator[Bucket]:
        for start, held in sorted(self._held.items()):
            # A pod may see more cards than it requested. Then their mean speaks for those that it held.
            sampled = min(held, self._sampled[start])
            busy = min(sampled, self._busy[start] * (sampled / self._sampled[start])) if sampled else 0
            end = min(self._grid.end, start + self._grid.bucket_seconds)
            yield Bucket(max(self._grid.start, start), end, held / HOUR, sampled / HOUR, busy / HOUR)

    def hours(self, buckets: Sequence[Bucket], share_hours: float) -> Hours:
        sampled, all_sampled = math.fsum(bucket.sampled for bucket in buckets), math.fsum(self._sampled.values())
        return Hours(
            held=math.fsum(bucket.held for bucket in buckets),
            sampled=sampled,
            busy=math.fsum(bucket.busy for bucket in buckets),
            idle=sampled * min(1, self._idle / all_sampled) if all_sampled else 0,
            shares=share_hours,
            energy_kwh=self._joules / HOUR / 1000 if buckets and self._joules is not None else None,
        )


def _episodes(intervals: Iterable[Interval], min_seconds: float, within: Sequence[Interval]) -> list[Interval]:
    return intersect((interval for interval in union(intervals) if interval[1] - interval[0] >= min_seconds), within)


def _spins(use: _PodUse) -> list[list[Interval]]:
    """Return when each of the pod's cards spun, for those whose memory activity is known."""
    return [
        _episodes(
            allocation.spins, MIN_SPIN_SECONDS, intersect(allocation.measured(), intervals) if allocation.spins else ()
        )
        for allocation, intervals in use.devices
        if allocation.spins is not None and not allocation.is_share
    ]


def _idle_intervals(use: _PodUse) -> list[Interval]:
    all_idle = use.held() if use.devices else []
    for allocation, _ in use.devices:
        all_idle = intersect(union(allocation.idle_intervals), all_idle)
    return all_idle


def _record(use: _PodUse, listed: ListedPod, sharing: CardSharing, grid: Grid, with_timeline: bool) -> PodRecord:
    tally = _BucketTally(grid)
    for interval, gpus in use.gpus:
        tally.add_held(interval, gpus)
    for allocation, intervals in use.devices:
        if allocation.is_share:  # A shared card's duty and power are not this pod's alone.
            continue
        for interval in intervals:
            tally.add_measurements(allocation.measurements, interval)
    buckets, held = tuple(tally.buckets()), use.held()
    hours = tally.hours(buckets, math.fsum((end - start) * shares for (start, end), shares in use.shares) / HOUR)
    spins = _spins(use)
    fraction = share_fraction(listed, [allocation for allocation, _ in use.devices], sharing) if use.shares else None
    spinning = min(hours.busy, sum(map(total_seconds, spins)) / HOUR) if spins else None
    return PodRecord(
        namespace=listed.pod[0],
        name=listed.pod[1],
        uid=use.uid,
        node=_node_of(use, listed),
        model=next((allocation.model for allocation, _ in use.devices if allocation.model), None),
        owners=listed.owners,
        labels=listed.labels,
        annotations=listed.annotations,
        first_at=held[0][0],
        last_at=held[-1][1],
        gpus=round(hours.held * HOUR / total_seconds(held)),
        shares=round(hours.shares * HOUR / total_seconds(held), 2),
        outcome=listed.outcome,
        reason=listed.reason,
        job_labels=listed.job_labels,
        has_all_owners=listed.has_all_owners,
        hours=replace(hours, spinning=spinning, share_cards=hours.shares * (fraction or 0)),
        spins=tuple(union(interval for of_card in spins for interval in of_card)),
        idle_intervals=tuple(_idle_intervals(use)),
        buckets=buckets if with_timeline else (),
    )
