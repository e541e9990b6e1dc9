"""Decides which samples count, and for whom. Kubernetes says who holds a GPU; a series only says which GPU it is."""

from collections import defaultdict
from collections.abc import Collection, Container, Sequence
from functools import cached_property
from typing import TypeVar

from msgspec.structs import replace

from kubectl_gputop.model.devices import IDLE_PERCENT, Device, Metric, PodKey
from kubectl_gputop.model.exporter_pods import is_exporter_name
from kubectl_gputop.model.history import TimeSeries
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.pods import RESERVATION_NAMESPACES, Pod
from kubectl_gputop.model.samples import DeviceSample, Metrics

Sampled = TypeVar("Sampled", DeviceSample, TimeSeries)
_CARD_FIELDS = ("index", "model", "pci_bus_id", "power_watts", "temperature_celsius", "fan_percent")
_COMMON_FIELDS = (*_CARD_FIELDS, "node", "memory_total_bytes")
_USAGE_FIELDS = ("duty_percent", "recent_duty_percent", "memory_used_bytes")
# An older sample from another exporter may show work that has ended since.
_SIMULTANEOUS_SECONDS = 45


class NodeNames:
    """Finds the node that a series comes from. An exporter names it by node name, host name, or its own pod's name."""

    def __init__(self, nodes: Collection[Node], pods: Collection[Pod]) -> None:
        self._nodes, self._pods = nodes, pods

    # Most series name their pod's node exactly, and then neither of these indexes is needed.
    @cached_property
    def _by_alias(self) -> dict[str, str]:
        aliases = {alias.lower(): node.name for node in self._nodes for alias in (*node.aliases, node.name)}
        return aliases | {pod.node: pod.node for pod in self._pods if pod.node}

    @cached_property
    def _by_pod_name(self) -> dict[str | None, str | None]:
        return {pod.name: pod.node for pod in self._pods if pod.node and not pod.gpu_request}

    def resolve(self, label: str | None, exporter_pod: str | None = None) -> str | None:
        label = label and label.lower()
        return self._by_alias.get(label or "") or self._by_pod_name.get(label) or self._by_pod_name.get(exporter_pod)

    def of_pod(self, pod: Pod, candidates: Sequence[Sampled], several_clusters: bool) -> Sequence[Sampled]:
        """Keep the series that name this pod, and not another of its name on another node or cluster."""
        matching = [series for series in candidates if series.device.node == pod.node]
        matching = matching or [series for series in candidates if self._may_be(series.device.node, pod.node or "")]
        if not matching and not several_clusters:
            matching = [
                series
                for series in candidates
                if not self.resolve(series.device.node) and (not series.cluster or _names_no_node(series.device.node))
            ]
            if len({series.device.node for series in matching}) > 1:
                return ()
        return matching if len(matching) < 2 or len({series.cluster for series in matching} - {None}) < 2 else ()

    def _may_be(self, label: str | None, node: str) -> bool:
        if resolved := self.resolve(label):
            return resolved == node
        name = (label or "").lower()
        return bool(name) and (node.startswith(f"{name}.") or name.startswith(f"{node}."))


class Reservations:
    """Finds the reservation pods that hold the cards of KAI's fractional pods, and that the exporters name."""

    def __init__(self, pods: Collection[Pod]) -> None:
        self._pods = pods

    @cached_property
    def _by_group(self) -> dict[tuple[str | None, str], Pod]:
        reservations = (pod for pod in self._pods if pod.namespace in RESERVATION_NAMESPACES and pod.is_allocated)
        return {(pod.node, group): pod for pod in reservations for group in pod.gpu_groups}

    def of(self, pod: Pod) -> list[Pod]:
        if not pod.gpu_request.amount.shares:
            return []
        return [reservation for group in pod.gpu_groups if (reservation := self._by_group.get((pod.node, group)))]


def _names_no_node(label: str | None) -> bool:
    return not label or is_exporter_name(label)


def newest(copies: Sequence[Device]) -> Device:
    """Return the newest of several samples of one device, with its gaps filled from the others."""
    if len(copies) == 1:
        return copies[0]
    best, *others = sorted(
        copies, key=lambda copy: (bool(copy.per_pod), copy.sampled_at or 0, repr(copy)), reverse=True
    )
    for other in others:
        # The whole device's usage is no stand-in for one pod's part of it.
        fields = _COMMON_FIELDS + (_USAGE_FIELDS if best.per_pod == other.per_pod else ())
        gaps = {name: getattr(other, name) for name in fields if getattr(best, name) is None}
        best = replace(best, **gaps, shared=best.shared or other.shared)
    return best


class SampleIndex:
    """One read of the metrics, with its fresh samples indexed by pod and by card. It never changes once built."""

    def __init__(self, metrics: Metrics, now: float) -> None:
        by_pod: dict[PodKey | None, list[DeviceSample]] = defaultdict(list)
        by_card: dict[str, list[DeviceSample]] = defaultdict(list)
        self.metrics = metrics
        self.expired: list[DeviceSample] = []
        self._by_node: dict[str | None, dict[str, list[Device]]] | None = None
        for sample in metrics.samples:
            if now - (sample.device.sampled_at or 0) > sample.fresh_seconds:
                self.expired.append(sample)
            else:
                by_pod[sample.pod].append(sample)
                by_card[sample.device.card].append(sample)
        self.by_pod, self.by_card = dict(by_pod), dict(by_card)
        self.clusters = sorted({sample.cluster for sample in metrics.samples if sample.cluster})

    def devices_of(self, pod: Pod, node_names: NodeNames, reservation: Pod | None = None) -> list[Device]:
        """Return the devices whose series name the pod, or the reservation pod that holds a card for it."""
        named = reservation or pod
        if pod.started_at is None or not (candidates := self.by_pod.get(named.key)):
            return []
        since_start = [
            sample
            for sample in candidates
            if (sample.device.sampled_at or 0) >= pod.started_at and sample.pod_uid in (None, named.uid)
        ]
        by_device: dict[object, list[Device]] = defaultdict(list)
        for sample in node_names.of_pod(pod, since_start, len(self.clusters) > 1):
            by_device[sample.device.key].append(sample.device)
        return [self.with_card_values(newest(copies)) for copies in by_device.values()]

    def unlabelled_cards_on(self, node: str | None, node_names: NodeNames) -> dict[str, list[Device]]:
        if self._by_node is None:
            by_node: dict[str | None, dict[str, list[Device]]] = defaultdict(dict)
            for card, samples in self.by_card.items():
                if not any(sample.pod for sample in samples):
                    by_node[node_names.resolve(samples[0].device.node)][card] = [sample.device for sample in samples]
            self._by_node = dict(by_node)
        return self._by_node.get(node, {})

    def with_card_values(self, device: Device) -> Device:
        """Add the values that belong to the whole card, such as power, and may be reported for it alone."""
        samples = self.by_card.get(device.card, ())
        if len(samples) < 2:
            return device
        device = self._reconciled(device)
        if device.mig_instance is None and not device.per_pod:
            return device
        card = newest([sample.device for sample in samples])
        return replace(device, **{name: getattr(card, name) for name in _CARD_FIELDS if getattr(device, name) is None})

    def _reconciled(self, device: Device) -> Device:
        """Give a quiet device the duty from another exporter that sees it work, since an exporter can be stuck at 0."""
        if device.duty_percent is None or device.duty_percent > IDLE_PERCENT:
            return device
        since = (device.sampled_at or 0) - _SIMULTANEOUS_SECONDS
        others = [other for other in self._of_other_exporters(device) if (other.sampled_at or 0) >= since]
        busiest = max(others, key=lambda other: other.duty_percent or 0, default=device)
        if (busiest.duty_percent or 0) <= IDLE_PERCENT:
            return device
        parts = self._parts(device)
        if len(parts) < 2 or Metric.DUTY not in device.per_pod:
            return replace(device, duty_percent=busiest.duty_percent, recent_duty_percent=busiest.recent_duty_percent)
        # If no holder's part accounts for the work, it could be anyone's.
        return device if sum(parts.values()) > IDLE_PERCENT else replace(device, duty_percent=None)

    def _of_other_exporters(self, device: Device) -> list[Device]:
        """Return other exporters' samples of the device, except for those of one holder among several."""
        copies = (sample.device for sample in self.by_card.get(device.card, ()) if sample.device.key == device.key)
        return [
            other
            for other in copies
            if other.exporter != device.exporter and (Metric.DUTY not in other.per_pod or len(self._parts(device)) < 2)
        ]

    def _parts(self, device: Device) -> dict[PodKey | None, float]:
        """Return each holder's own duty, where an exporter measures that."""
        return {
            sample.pod: sample.device.duty_percent or 0
            for sample in self.by_card.get(device.card, ())
            if sample.device.key == device.key and Metric.DUTY in sample.device.per_pod
        }

    def has_second_exporter(self, device: Device) -> bool:
        """Tell whether another exporter measures the device, and its value cannot be another holder's work."""
        return len(self._parts(device)) < 2 and bool(self._of_other_exporters(device))

    def has_other_holder(self, device: Device, pod: Pod, gpu_pods: Container[PodKey | None]) -> bool:
        samples = self.by_card[device.card]
        return len(samples) > 1 and any(
            sample.pod != pod.key
            and sample.pod in gpu_pods
            and sample.device.mig_instance == device.mig_instance
            and sample.device.sampled_at == device.sampled_at
            for sample in samples
        )
