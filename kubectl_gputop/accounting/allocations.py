"""Which pod was on which device, by the exporters. Tells an outage from a release, and sharing from a handover."""

import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct

from kubectl_gputop.accounting.time_intervals import Measurement, intersect, union
from kubectl_gputop.accounting.windows import LabelSet, PodLabel
from kubectl_gputop.metrics.exporters import ExporterSchema
from kubectl_gputop.metrics.identity import CardIdentities
from kubectl_gputop.metrics.series import Layout, Series, identify, pod_of
from kubectl_gputop.model.devices import DeviceKey, PodKey
from kubectl_gputop.model.exporter_pods import is_exporter_name
from kubectl_gputop.model.ledger import Interval, LedgerQuery
from kubectl_gputop.model.samples import MAX_SCRAPE_SECONDS

HANDOVER_SECONDS = 2 * MAX_SCRAPE_SECONDS
"""When a device or a name changes hands, the series may disagree for this long about who has it."""
# Gaps are trimmed to multiples of this, so that the cards of one outage share a query.
_GAP_STEP_SECONDS = 30

PodOnDevice = tuple[PodKey, str | None, DeviceKey]


class Allocation(Struct, kw_only=True):
    """One pod's time on one device."""

    pod: PodKey
    uid: str | None = None
    device: DeviceKey
    schema: ExporterSchema
    labels: dict[str, str]
    """Those of one of its series."""
    node: str | None = None
    model: str | None = None
    is_share: bool = False
    measurements: list[Measurement] = []
    outages: list[Interval] = []
    """When the pod held the device while the exporter was silent."""
    spins: list[Interval] | None = None
    """None if memory activity was not read."""
    idle_intervals: list[Interval] = []
    memory_limit_bytes: float | None = None

    @property
    def key(self) -> PodOnDevice:
        return self.pod, self.uid, self.device

    @property
    def is_measured(self) -> bool:
        """Whether its samples tell a card's duty, or a share's time."""
        return any(self.is_share or measurement.busy is not None for measurement in self.measurements)

    def extend(self, other: "Allocation") -> None:
        """Add what another chunk has shown."""
        self.measurements += other.measurements
        self.idle_intervals += other.idle_intervals
        self.is_share |= other.is_share
        if other.spins is not None:
            self.spins = [*(self.spins or ()), *other.spins]

    def measured(self) -> list[Interval]:
        return union(measurement[:2] for measurement in self.measurements)


def find_allocations(
    series_keys: Collection[tuple[ExporterSchema, LabelSet]], query: LedgerQuery
) -> dict[tuple[ExporterSchema, LabelSet], tuple[Allocation, PodLabel]]:
    """Return the allocation of each series that names one of the query's pods. Copies of a series share one."""
    all_series = {(schema, key): Series(schema, dict(key)) for schema, key in series_keys}
    layout = Layout(all_series.values())
    targets = {series.labels.get("pod") for series in all_series.values() if "exported_pod" in series.labels}
    allocations: dict[PodOnDevice, Allocation] = {}
    by_series = {}
    for series_key, series in all_series.items():
        pod, label = pod_of(series.schema, series.labels)
        if not (pod and label and query.covers(pod) and (device := identify(series.schema, series.labels, layout))):
            continue
        # On a free card, the `pod` label that Prometheus adds names the exporter itself.
        if label == "pod" and (pod[1] in targets or is_exporter_name(pod[1])):
            continue
        key = pod, series.labels.get("pod_uid"), device.key
        if not (allocation := allocations.get(key)):
            # A long period has tens of thousands of these, and most of their labels are the same.
            labels = {sys.intern(name): sys.intern(value) for name, value in series.labels.items()}
            allocation = Allocation(pod=pod, uid=key[1], device=device.key, schema=series.schema, labels=labels)
            allocations[key] = allocation
        allocation.node, allocation.model = allocation.node or device.node, allocation.model or device.model
        allocation.is_share |= device.mig_instance is not None or "vgpu" in series.labels or bool(series.per_pod)
        by_series[series_key] = allocation, (label, pod[1])
    return by_series


def mark_shared_cards(allocations: Iterable[Allocation]) -> None:
    """Mark as shares the allocations of pods that are on one card for longer than a handover takes."""
    by_card = defaultdict(list)
    for allocation in allocations:
        if allocation.device[1] is None:
            by_card[allocation.device].append((allocation.measured(), allocation))
    for on_card in by_card.values():
        on_card.sort(key=lambda pair: pair[0])
        for position, (measured, allocation) in enumerate(on_card):
            for later_measured, later in on_card[position + 1 :]:
                if later_measured[0][0] >= measured[-1][1]:
                    break
                overlaps = intersect(measured, later_measured)
                if later.pod != allocation.pod and any(end - start > HANDOVER_SECONDS for start, end in overlaps):
                    allocation.is_share = later.is_share = True


class Silence(NamedTuple):
    """An interval in which some allocations of one exporter have no samples."""

    schema: ExporterSchema
    start: int
    end: int


AllocationGaps = list[tuple[Allocation, Interval]]


def find_silences(allocations: Iterable[tuple[Allocation, list[Interval]]]) -> dict[Silence, AllocationGaps]:
    """Return the gaps that may be outages or releases, and mark those that are too short for a release as outages.

    Each allocation comes with its gaps.
    """
    silences: dict[Silence, AllocationGaps] = defaultdict(list)
    for allocation, gaps in allocations:
        for gap in gaps:
            start = (int(gap[0] // _GAP_STEP_SECONDS) + 1) * _GAP_STEP_SECONDS
            end = int((gap[1] - 1) // _GAP_STEP_SECONDS) * _GAP_STEP_SECONDS
            if end <= start:
                allocation.outages.append(gap)
            else:
                silences[Silence(allocation.schema, start, end)].append((allocation, gap))
    return silences


def mark_outages(schema: ExporterSchema, silent: AllocationGaps, reporting: Iterable[Mapping[str, str]]) -> None:
    """Mark a gap as an outage if its card had no series at all. `reporting` has the labels of those that there were."""
    identities = CardIdentities()
    cards = {identities.card_of(schema, labels) for labels in reporting}
    # Some exporters have no series for a free card, so only the silence of all cards shows an outage.
    if cards and not schema.covers_free_gpus:
        return
    for allocation, gap in silent:
        if identities.card_of(schema, allocation.labels) not in cards:
            allocation.outages.append(gap)
