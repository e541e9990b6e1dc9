"""Labelled samples, from Prometheus or straight from an exporter, to readings."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from kubectl_gputop.metrics import exporters
from kubectl_gputop.metrics.exporters import EXPORTERS, ExporterSchema, clean, scale_of
from kubectl_gputop.model.devices import Device, DeviceSample, Metrics, PodKey, gpu_uuid, pci_bus_id
from kubectl_gputop.model.devices import Metric as Q

Labels = Mapping[str, str]
PodLabelIndex = dict[tuple[int, str | None], set[PodKey | None]]
"""By dialect and pod label, the pods that are named that way."""
HEALTH = (Q.XID, Q.REMAP_FAILED, Q.UNCORRECTABLE_ROWS, Q.UNCORRECTABLE_ECC, Q.TEMPERATURE)
_OWN_MEMORY = frozenset({Q.MEMORY_USED})


class Series:
    """All quantities that one scrape gave under one set of labels."""

    __slots__ = ("dialect", "labels", "per_pod", "recent", "sampled_at", "values")

    def __init__(self, dialect: int, labels: dict[str, str], sampled_at: float | None = None) -> None:
        self.dialect = dialect
        self.labels = labels
        self.sampled_at = sampled_at
        self.per_pod = _OWN_MEMORY if labels.get("allocate_mode") == "share" else EXPORTERS[dialect].per_pod
        self.values: dict[Q, float] = {}
        self.recent: dict[Q, float] = {}

    @property
    def sliced(self) -> bool:
        return "GPU_I_ID" in self.labels


def first(labels: Labels, names: Iterable[str]) -> str | None:
    for name in names:
        if name in labels:
            return labels[name]
    return None


def _integer(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() else None


def pod_of(dialect: ExporterSchema, labels: Labels) -> tuple[PodKey | None, str | None]:
    """The pod that a series names, and the label that names it.

    Prometheus renames an exporter's label only where the target has the same one, so each is resolved alone.
    """
    for namespace, pod in reversed(dialect.pod_labels):
        for label in (f"exported_{pod}", pod):
            if label in labels:
                return (
                    labels.get(f"exported_{namespace}") or labels.get(namespace, ""),
                    labels[label],
                ), label
    return None, None


def card_of(dialect: ExporterSchema, labels: Labels) -> tuple[str, str | None]:
    """A key for the physical card, and its UUID."""
    if uuid := first(labels, dialect.uuid_labels):
        uuid = gpu_uuid(uuid)
        return uuid, uuid
    host = first(labels, (*exporters.NODE_LABELS, "instance"))
    return f"{host}/{first(labels, exporters.INDEX_LABELS)}", None


def identify(dialect: ExporterSchema, labels: Labels) -> Device | None:
    """None for a series that names no device: `memory_used` is not GKE's alone."""
    card, uuid = card_of(dialect, labels)
    index = _integer(first(labels, exporters.INDEX_LABELS))
    if uuid is None and index is None:
        return None
    return Device(
        card,
        _integer(labels.get("GPU_I_ID") or labels.get("gpu_partition_id")),
        labels.get("GPU_I_PROFILE"),
        first(labels, exporters.NODE_LABELS),
        index,
        uuid,
        pci_bus_id(labels.get("pci_bus_id")),
        first(labels, exporters.MODEL_LABELS),
    )


def to_readings(found: Iterable[Series]) -> tuple[list[DeviceSample], PodLabelIndex]:
    """One reading for each series, and the dialects and pod labels that they came in."""
    by_exporter: dict[tuple[int, str | None], list[Series]] = defaultdict(list)
    for series in found:
        if series.sampled_at is not None:
            by_exporter[series.dialect, first(series.labels, (*exporters.NODE_LABELS, "instance"))].append(series)
    readings: list[DeviceSample] = []
    styles: PodLabelIndex = defaultdict(set)
    for (position, _), group in by_exporter.items():
        dialect = EXPORTERS[position]
        scales = {
            **dialect.scales,
            Q.DUTY: scale_of(dialect, Q.DUTY, (s.values.get(Q.DUTY, 0) for s in group)),
        }
        if any("pod_uid" in series.labels for series in group):
            _mark_parts(dialect, group)
        for series in group:
            if device := identify(dialect, series.labels):
                pod, label = pod_of(dialect, series.labels)
                styles[position, label].add(pod)
                readings.append(_reading(series, device, pod, scales))
    return _without_whole_partitions(readings), styles


def _mark_parts(dialect: ExporterSchema, scraped: list[Series]) -> None:
    """dcgm-exporter may report each pod's part of a shared device, and then the whole device beside them."""
    by_device: dict[object, list[Series]] = defaultdict(list)
    for series in scraped:
        by_device[card_of(dialect, series.labels), series.labels.get("GPU_I_ID"), series.sampled_at].append(series)
    for group in by_device.values():
        measured = [series for series in group if Q.DUTY in series.values or Q.MEMORY_USED in series.values]
        parts = [series for series in measured if "pod_uid" in series.labels]
        whole = next((s for s in measured if "pod_uid" not in s.labels and "vgpu" not in s.labels), None)
        if not (parts and whole):
            continue
        for part in parts:
            part.per_pod = frozenset({Q.DUTY, Q.MEMORY_USED})
        # Free memory stays the device's, so a part's used plus free would be a false total.
        unused = {q: s.values.pop(q) for s in group for q in (Q.MEMORY_FREE, Q.MEMORY_RESERVED) if q in s.values}
        if Q.MEMORY_FREE in unused and Q.MEMORY_USED in whole.values:
            for series in group:
                series.values.setdefault(Q.MEMORY_TOTAL, whole.values[Q.MEMORY_USED] + sum(unused.values()))


def _reading(series: Series, device: Device, pod: PodKey | None, scales: dict[Q, float]) -> DeviceSample:
    labels = series.labels
    values = {quantity: clean(quantity, raw, scales.get(quantity, 1)) for quantity, raw in series.values.items()}
    # On a MIG slice the utilisation metric is absent, or a false 0.
    duty = Q.ENGINE if series.sliced or values.get(Q.DUTY) is None else Q.DUTY
    recent = series.recent.get(duty)
    used, free, size = values.get(Q.MEMORY_USED), values.get(Q.MEMORY_FREE), values.get(Q.MEMORY_TOTAL)
    if not size and used is not None and free is not None:
        size = used + free + (values.get(Q.MEMORY_RESERVED) or 0)
    measured = replace(
        device,
        shared="vgpu" in labels or bool(series.per_pod),
        per_pod=series.per_pod,
        sampled_at=series.sampled_at,
        duty_percent=values.get(duty),
        recent_duty_percent=None if recent is None else recent * scales.get(duty, 1),
        memory_used_bytes=None if used is None else int(used),
        memory_total_bytes=int(size) if size else None,
        power_watts=values.get(Q.POWER),
        temperature_celsius=values.get(Q.TEMPERATURE),
        fan_percent=values.get(Q.FAN),
    )
    return DeviceSample(
        measured,
        pod,
        labels.get("pod_uid"),
        labels.get("pod"),
        first(labels, exporters.CLUSTER_LABELS),
    )


def _without_whole_partitions(readings: list[DeviceSample]) -> list[DeviceSample]:
    """AMD labels an unpartitioned card as its partition 0."""
    split = {one.device.card for one in readings if one.device.mig_instance or one.device.mig_profile}
    return [
        replace(one, device=replace(one.device, mig_instance=None))
        if one.device.mig_instance == 0 and one.device.card not in split
        else one
        for one in readings
    ]


def as_metrics(
    source: str,
    address: str,
    readings: Iterable[DeviceSample],
    styles: PodLabelIndex,
    health: dict[Q, dict[str, float]],
) -> Metrics:
    used = [EXPORTERS[position] for position, _ in styles]
    return Metrics(
        source,
        address,
        tuple(readings),
        health,
        tuple(sorted({dialect.name for dialect in used})),
        tuple(sorted({label for _, label in styles if label})),
        covers_free_gpus=all(dialect.covers_free_gpus for dialect in used),
    )
