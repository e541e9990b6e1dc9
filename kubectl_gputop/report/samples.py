"""Which samples count, and for whom. Kubernetes decides who holds a GPU; a series only says which one."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import TypeVar

from msgspec.structs import replace

from kubectl_gputop.model.devices import FRESH_SECONDS, Device, DeviceSample, Metrics, PodKey, TimeSeries
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.pods import Pod

Sampled = TypeVar("Sampled", DeviceSample, TimeSeries)
_FILLED = (
    "node",
    "index",
    "pci_bus_id",
    "model",
    "duty_percent",
    "recent_duty_percent",
    "memory_used_bytes",
    "memory_total_bytes",
    "power_watts",
    "temperature_celsius",
    "fan_percent",
)


class NodeNames:
    """An exporter names its node by node name, host name, or its own pod's name."""

    def __init__(self, nodes: Collection[Node], pods: Collection[Pod]) -> None:
        self._nodes, self._every_pod = nodes, pods

    # Most series name their pod's node exactly, and then neither of these is needed.
    @cached_property
    def _known(self) -> dict[str, str]:
        aliases = {alias: node.name for node in self._nodes for alias in (*node.aliases, node.name)}
        return aliases | {pod.node: pod.node for pod in self._every_pod if pod.node}

    @cached_property
    def _pods(self) -> dict[str | None, str | None]:
        return {pod.name: pod.node for pod in self._every_pod if pod.node and not pod.gpu_request}

    def resolve(self, label: str | None, exporter: str | None = None) -> str | None:
        return self._known.get(label or "") or self._pods.get(label) or self._pods.get(exporter)

    def of_pod(self, pod: Pod, sampled: Sequence[Sampled], several_clusters: bool) -> Sequence[Sampled]:
        """Of the series that name a pod, those that are not a namesake's on another node or cluster."""
        here = [one for one in sampled if one.device.node == pod.node]
        here = here or [one for one in sampled if self._may_be(one.device.node, pod.node or "")]
        if not here and not several_clusters:
            here = [
                one
                for one in sampled
                if not self.resolve(one.device.node) and (not one.cluster or _names_no_node(one.device.node))
            ]
            if len({one.device.node for one in here}) > 1:
                return ()
        return here if len(here) < 2 or len({one.cluster for one in here} - {None}) < 2 else ()

    def _may_be(self, label: str | None, node: str) -> bool:
        if resolved := self.resolve(label):
            return resolved == node
        return bool(label) and (node.startswith(f"{label}.") or f"{label}".startswith(f"{node}."))


def names_an_exporter(label: str) -> bool:
    return "exporter" in label or "dcgm" in label


def _names_no_node(label: str | None) -> bool:
    return not label or names_an_exporter(label)


def newest(devices: Sequence[Device]) -> Device:
    """Of several series for one device, the newest, with its gaps filled from the others."""
    if len(devices) == 1:
        return devices[0]
    best, *others = sorted(devices, key=lambda one: (bool(one.per_pod), one.sampled_at or 0, repr(one)), reverse=True)
    for other in others:
        gaps = {name: getattr(other, name) for name in _FILLED if getattr(best, name) is None}
        if best.per_pod != other.per_pod:  # The whole device's value is not a stand-in for a part's.
            gaps = {name: value for name, value in gaps.items() if "duty" not in name and "used" not in name}
        best = replace(best, **gaps, shared=best.shared or other.shared)
    return best


class Samples:
    """One read of the metrics, indexed."""

    def __init__(self, metrics: Metrics, now: float) -> None:
        self.metrics = metrics
        self.by_pod: dict[PodKey | None, list[DeviceSample]] = defaultdict(list)
        self.by_card: dict[str, list[DeviceSample]] = defaultdict(list)
        self.expired: list[DeviceSample] = []
        for reading in metrics.readings:
            if now - (reading.device.sampled_at or 0) > FRESH_SECONDS:
                self.expired.append(reading)
            else:
                self.by_pod[reading.pod].append(reading)
                self.by_card[reading.device.card].append(reading)
        self.clusters = sorted({reading.cluster for reading in metrics.readings if reading.cluster})

    def of_pod(self, pod: Pod, names: NodeNames) -> list[Device]:
        if pod.started_at is None or not (named := self.by_pod.get(pod.key)):
            return []
        own = [
            reading
            for reading in named
            if (reading.device.sampled_at or 0) >= pod.started_at and reading.pod_uid in (None, pod.uid)
        ]
        copies: dict[object, list[Device]] = defaultdict(list)
        for reading in names.of_pod(pod, own, len(self.clusters) > 1):
            copies[reading.device.key].append(reading.device)
        return [self.with_card_values(newest(devices)) for devices in copies.values()]

    def with_card_values(self, device: Device) -> Device:
        """Power and temperature belong to the card, and may be reported for it alone."""
        others = self.by_card.get(device.card, ())
        if len(others) < 2 or (device.mig_instance is None and not device.per_pod):
            return device
        card = newest([reading.device for reading in others])
        common = ("index", "model", "pci_bus_id", "power_watts", "temperature_celsius", "fan_percent")
        return replace(device, **{name: getattr(card, name) for name in common if getattr(device, name) is None})

    def has_other_tenant(self, device: Device, pod: Pod, tenants: Mapping[PodKey, Pod]) -> bool:
        readings = self.by_card[device.card]
        return len(readings) > 1 and any(
            reading.pod != pod.key
            and reading.pod in tenants
            and reading.device.mig_instance == device.mig_instance
            and reading.device.sampled_at == device.sampled_at
            for reading in readings
        )
