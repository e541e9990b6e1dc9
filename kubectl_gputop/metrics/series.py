"""Turns labelled values, from Prometheus or straight from an exporter, into samples of devices."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from kubectl_gputop.metrics import exporters
from kubectl_gputop.metrics.exporters import FALSE_ON_MIG, STAND_INS, ExporterSchema, clean, scale_of
from kubectl_gputop.metrics.identity import (
    CardIdentities,
    Labels,
    first_label,
    highest_by_card,
    host_of,
    node_label,
    uuid_of,
)
from kubectl_gputop.model.devices import Device, Metric, PodKey, gpu_uuid, pci_bus_id
from kubectl_gputop.model.samples import FRESH_SECONDS, CardQuery, DeviceSample, Metrics

PodLabelIndex = dict[tuple[ExporterSchema, str | None], set[PodKey | None]]
"""For each exporter and pod label, the pods that it names with that label."""
CardValues = dict[Metric, dict[str, float]]
_PER_POD_MEMORY = frozenset({Metric.MEMORY_USED})
_PARTITIONED_MODES = frozenset({"dpx", "tpx", "qpx", "cpx"})


class Series:
    """All the metrics that one scrape gave under one set of labels, in the exporter's units."""

    __slots__ = ("fresh_seconds", "labels", "per_pod", "recent", "sampled_at", "schema", "values")

    def __init__(self, schema: ExporterSchema, labels: dict[str, str], sampled_at: float | None = None) -> None:
        self.schema = schema
        self.labels = labels
        self.sampled_at = sampled_at
        self.fresh_seconds: float = FRESH_SECONDS
        self.per_pod = _PER_POD_MEMORY if labels.get("allocate_mode") == "share" else schema.per_pod
        self.values: dict[Metric, float] = {}
        self.recent: dict[Metric, float] = {}

    @property
    def is_mig(self) -> bool:
        return not self.labels.keys().isdisjoint(exporters.MIG_LABELS)


class Layout:
    """What only all series together can tell: which are of the same card, and which cards are partitioned."""

    def __init__(self, all_series: Collection[Series] = ()) -> None:
        self.identities = CardIdentities((series.schema, series.labels) for series in all_series)
        self.partitioned: set[str | None] = set()
        """AMD labels an unpartitioned card as its partition 0, so that label alone says nothing."""
        self.engine_only: set[str | None] = set()
        """The partitioned cards whose utilisation metric is the whole card's, and so no partition's."""
        partitions = [series for series in all_series if "gpu_partition_id" in series.labels]
        split_hosts = {host_of(series.labels) for series in partitions if _partition(series.labels)}
        by_card = defaultdict(list)
        for series in partitions:
            by_card[self.identities.card_of(series.schema, series.labels)].append(series)
        for card, group in by_card.items():
            if _is_partitioned(card or "", group, split_hosts):
                self.partitioned.add(card)
                if not _has_duty_of_partitions(group):
                    self.engine_only.add(card)


def _is_partitioned(card: str, group: list[Series], split_hosts: set[str | None]) -> bool:
    modes = {series.labels.get("gpu_compute_partition_type", "").lower() for series in group} - {""}
    if modes & _PARTITIONED_MODES or any(_partition(series.labels) for series in group):
        return True
    # Without a serial number, nothing but the host ties partition 0 to the others.
    return not modes and "/" in card and host_of(group[0].labels) in split_hosts


def _has_duty_of_partitions(group: list[Series]) -> bool:
    """Tell whether a card has no engine activity, but a utilisation for a partition beyond the first."""
    if any(Metric.ENGINE in series.values for series in group):
        return False
    return any(series.values.get(Metric.DUTY) for series in group if _partition(series.labels))


def _partition(labels: Labels) -> int | None:
    return _integer(labels.get("gpu_partition_id"))


def _integer(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() else None


def pod_of(schema: ExporterSchema, labels: Labels) -> tuple[PodKey | None, str | None]:
    """Return the pod that a series names, and the label that names it.

    Prometheus renames an exporter's label only where the target has the same one, so each is resolved alone.
    """
    for namespace_label, pod_label in reversed(schema.pod_labels):
        for label in (f"exported_{pod_label}", pod_label):
            if labels.get(label):
                namespace = labels.get(f"exported_{namespace_label}") or labels.get(namespace_label, "")
                return (namespace, labels[label]), label
    return None, None


def identify(schema: ExporterSchema, labels: Labels, layout: Layout | None = None) -> Device | None:
    """Return the device that a series names, without any values, or None if it names none."""
    layout = layout or Layout()
    if (card := layout.identities.card_of(schema, labels)) is None:
        return None
    uuid = labels.get(schema.uuid_labels[0])
    if uuid != card:
        uuid = uuid_of(schema, labels)[1]
        uuid = uuid and gpu_uuid(uuid)
    instance = _integer(first_label(labels, schema.slice_labels))
    if instance == 0 and "gpu_partition_id" in labels and card not in layout.partitioned:
        instance = None
    return Device(
        card=card,
        mig_instance=instance,
        mig_profile=first_label(labels, exporters.PROFILE_LABELS),
        node=node_label(labels),
        index=_integer(first_label(labels, exporters.INDEX_LABELS)),
        uuid=uuid,
        pci_bus_id=pci_bus_id(labels.get("pci_bus_id")),
        model=first_label(labels, exporters.MODEL_LABELS),
        exporter=(schema.name, labels.get("job")),
    )


def to_samples(
    all_series: Collection[Series], layout: Layout | None = None
) -> tuple[list[DeviceSample], PodLabelIndex]:
    """Return one sample for each series, and the exporters and pod labels that they came in."""
    layout = layout or Layout(all_series)
    by_target: dict[tuple[ExporterSchema, str | None], list[Series]] = defaultdict(list)
    for series in _read_once(all_series):
        if series.sampled_at is not None:
            by_target[series.schema, first_label(series.labels, exporters.HOST_LABELS)].append(series)
    samples: list[DeviceSample] = []
    pod_labels: PodLabelIndex = defaultdict(set)
    for (schema, _), scraped in by_target.items():
        duty_scale = scale_of(schema, Metric.DUTY, (series.values.get(Metric.DUTY, 0) for series in scraped))
        scales = {**schema.scales, Metric.DUTY: duty_scale}
        if any("pod_uid" in series.labels for series in scraped):
            _mark_per_pod_series(schema, scraped, layout.identities)
        for series in scraped:
            if device := identify(schema, series.labels, layout):
                pod, label = pod_of(schema, series.labels)
                pod_labels[schema, label].add(pod)
                samples.append(_sample(series, device, pod, scales, device.card in layout.engine_only))
    return samples, pod_labels


def _read_once(all_series: Collection[Series]) -> Iterable[Series]:
    """Keep the fuller of two readings: dcgm-exporter 1.x shares its engine metric with later ones in lower case."""
    names = [schema.metrics.get(Metric.ENGINE) for schema in {series.schema for series in all_series}]
    if not any(name and names.count(name) > 1 for name in names):
        return all_series
    ranked = sorted(all_series, key=lambda series: (len(series.values), exporters.EXPORTERS.index(series.schema)))
    return {
        (series.schema.metrics.get(Metric.ENGINE, series.schema), frozenset(series.labels.items())): series
        for series in ranked
    }.values()


def _mark_per_pod_series(schema: ExporterSchema, scraped: list[Series], identities: CardIdentities) -> None:
    """Mark the series in which dcgm-exporter reports each pod's part of a device, beside the whole device's."""
    by_device: dict[object, list[Series]] = defaultdict(list)
    for series in scraped:
        device = identities.card_of(schema, series.labels), first_label(series.labels, schema.slice_labels)
        by_device[device, series.sampled_at].append(series)
    for group in by_device.values():
        measured = [series for series in group if Metric.DUTY in series.values or Metric.MEMORY_USED in series.values]
        parts = [series for series in measured if "pod_uid" in series.labels]
        whole = next((series for series in measured if not series.labels.keys() & {"pod_uid", "vgpu"}), None)
        if parts and whole:
            _mark_parts(parts, whole)
            _replace_free_by_total_memory(group, whole)


def _mark_parts(parts: list[Series], whole: Series) -> None:
    # The setting is for a whole DaemonSet, so a device with one holder has a part too, without a `vgpu` slot.
    holders = {part.labels["pod_uid"] for part in parts}
    is_exclusive = len(holders) == 1 and not any("vgpu" in part.labels for part in parts)
    for part in parts:
        if is_exclusive:
            part.values |= whole.values
            part.recent |= whole.recent
        else:
            part.per_pod = frozenset({Metric.DUTY, Metric.MEMORY_USED})


def _replace_free_by_total_memory(group: list[Series], whole: Series) -> None:
    """Give each series the device's total. Free memory is the device's, so a part's used plus free would be false."""
    unused = {
        metric: series.values.pop(metric)
        for series in group
        for metric in (Metric.MEMORY_FREE, Metric.MEMORY_RESERVED)
        if metric in series.values
    }
    if Metric.MEMORY_FREE in unused and Metric.MEMORY_USED in whole.values:
        for series in group:
            series.values.setdefault(Metric.MEMORY_TOTAL, whole.values[Metric.MEMORY_USED] + sum(unused.values()))


def _sample(
    series: Series, device: Device, pod: PodKey | None, scales: dict[Metric, float], engine_only: bool
) -> DeviceSample:
    labels = series.labels
    values = {metric: clean(metric, raw, scales.get(metric, 1)) for metric, raw in series.values.items()}
    # On a MIG slice the utilisation metric is absent, or a false 0.
    duty = Metric.ENGINE if engine_only or series.is_mig or values.get(Metric.DUTY) is None else Metric.DUTY
    recent = series.recent.get(duty)
    used, free, size = values.get(Metric.MEMORY_USED), values.get(Metric.MEMORY_FREE), values.get(Metric.MEMORY_TOTAL)
    if not size and used is not None and free is not None:
        size = used + free + (values.get(Metric.MEMORY_RESERVED) or 0)
    measured = replace(
        device,
        shared="vgpu" in labels or bool(series.per_pod),
        per_pod=series.per_pod,
        sampled_at=series.sampled_at,
        duty_percent=values.get(duty),
        recent_duty_percent=None if recent is None else recent * scales.get(duty, 1),
        memory_used_bytes=None if used is None else int(used),
        memory_total_bytes=int(size) if size else None,
        power_watts=values.get(Metric.POWER),
        temperature_celsius=values.get(Metric.TEMPERATURE),
        fan_percent=values.get(Metric.FAN),
    )
    cluster = first_label(labels, exporters.CLUSTER_LABELS)
    return DeviceSample(measured, pod, labels.get("pod_uid"), labels.get("pod"), cluster, series.fresh_seconds)


def card_value(schema: ExporterSchema, metric: Metric, raw: float) -> float | None:
    """Convert one card's value to our unit. Return None for garbage."""
    return clean(metric, raw, scale_of(schema, metric, (raw,)))


def card_values_of(all_series: Collection[Series], queries: Iterable[CardQuery]) -> CardValues:
    """Answer card queries from whole pages of series, with the highest of each card's latest values."""
    answers: CardValues = {}
    identities = CardIdentities((series.schema, series.labels) for series in all_series)
    for metric in {query.metric for query in queries}:
        for exported in filter(None, (STAND_INS.get(metric), metric)):  # The metric itself comes last, and so wins.
            values = [
                (identities.card_of(series.schema, series.labels), card_value(series.schema, exported, raw))
                for series in all_series
                if (raw := series.values.get(exported)) is not None and not (series.is_mig and exported in FALSE_ON_MIG)
            ]
            if values:
                answers.setdefault(metric, {}).update(highest_by_card(values))
    return answers


def build_metrics(
    source: str, address: str, samples: Iterable[DeviceSample], pod_labels: PodLabelIndex, card_values: CardValues
) -> Metrics:
    schemas = {schema for schema, _ in pod_labels}
    return Metrics(
        source=source,
        address=address,
        samples=tuple(samples),
        card_values=card_values,
        exporters=tuple(sorted({schema.name for schema in schemas})),
        pod_labels=tuple(sorted({label for _, label in pod_labels if label})),
        covers_free_gpus=all(schema.covers_free_gpus for schema in schemas),
    )
