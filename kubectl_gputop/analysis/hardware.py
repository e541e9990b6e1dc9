"""Arranges devices by node, the free ones too, and adds nodes up by GPU model."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from kubectl_gputop.analysis.device_sums import distinct, summarize
from kubectl_gputop.analysis.samples import SampleIndex, newest
from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.model.devices import Device, DeviceKey, Holder, Metric
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.nodes import MAX_CARDS_IN_A_NODE, ModelTotal, Node
from kubectl_gputop.model.pods import total
from kubectl_gputop.model.samples import DeviceSample

NO_SAMPLE = "no sample"
UNHEALTHY = "unhealthy"
_AllocatedDevices = Mapping[DeviceKey, list[Device]]
"""Each allocated device as each of its holders sees it."""


def attach_devices(snapshot: Snapshot, nodes: Sequence[Node], jobs: Iterable[Job]) -> tuple[list[Node], list[Device]]:
    """Return the nodes with their devices, and the devices that name no node of this cluster."""
    allocated: dict[DeviceKey, list[Device]] = defaultdict(list)
    unplaced: dict[str | None, list[Holder]] = defaultdict(list)
    holders_by_uuid: dict[str, list[Holder]] = defaultdict(list)
    for name, instance in ((job.name, instance) for job in jobs for instance in job.instances if instance.allocated):
        holder = Holder(instance.pod.namespace, instance.pod.name, name)
        for uuid in instance.pod.gpu_request.cards:
            holders_by_uuid[uuid].append(holder)
        for device in instance.devices:
            allocated[device.key].append(device)
        unplaced[instance.pod.node] += [holder] * (instance.usage.expected - len(instance.devices))
    by_node: dict[str | None, list[Device]] = defaultdict(list)
    unmatched: list[Device] = []
    for node_name, samples in _locate_cards(snapshot, allocated):
        devices = _slices_or_card(snapshot.samples, samples, allocated)
        if node_name in snapshot.nodes:
            by_node[node_name] += devices
        elif len(snapshot.samples.clusters) < 2:
            unmatched += devices
    return [_with_devices(node, by_node[node.name], unplaced[node.name], holders_by_uuid) for node in nodes], unmatched


def _locate_cards(snapshot: Snapshot, allocated: _AllocatedDevices) -> list[tuple[str | None, list[DeviceSample]]]:
    """Return each card's node and samples. A node name that occurs in several clusters is left out."""
    holder_nodes = {card: devices[0].node for (card, _), devices in allocated.items()}
    cards = []
    clusters: dict[str | None, set[str | None]] = defaultdict(set)
    for card, samples in snapshot.samples.by_card.items():
        named = (snapshot.node_names.resolve(sample.device.node, sample.exporter_pod) for sample in samples)
        node_name = holder_nodes.get(card) or min(filter(None, named), default=None)
        cards.append((node_name, samples))
        clusters[node_name].update(sample.cluster for sample in samples if sample.cluster)
    return [(node_name, samples) for node_name, samples in cards if len(clusters[node_name]) < 2]


def _slices_or_card(index: SampleIndex, samples: list[DeviceSample], allocated: _AllocatedDevices) -> list[Device]:
    by_slice: dict[int | None, list[Device]] = defaultdict(list)
    for sample in samples:
        by_slice[sample.device.mig_instance].append(sample.device)
    if len(by_slice) > 1:
        by_slice.pop(None, None)
    devices = []
    for copies in by_slice.values():
        as_held = allocated.get(copies[0].key, [])
        if len(copies) == len(as_held) == 1 and not as_held[0].per_pod:
            devices.append(as_held[0])
            continue
        if whole := [copy for copy in copies if not copy.per_pod]:
            device = newest(whole)
        else:
            device = distinct(as_held or [newest(copies)])[0]
            if Metric.MEMORY_TOTAL in device.per_pod:  # The pods' limits are not the card's size.
                device = replace(device, memory_total_bytes=None)
        holders = tuple(sorted((holder for held in as_held for holder in held.holders), key=str))
        shared = any(copy.shared for copy in (*copies, *as_held))
        devices.append(replace(index.with_card_values(device), holders=holders, shared=shared, per_pod=frozenset()))
    return devices


def _with_devices(
    node: Node, sampled: list[Device], unplaced: list[Holder], holders_by_uuid: Mapping[str, list[Holder]]
) -> Node:
    """Give a node its devices. `unplaced` has a holder for each GPU without series, and any unheld one could be it."""
    free_if_unheld = None if unplaced or node.slots else True
    devices = [
        replace(
            device,
            node=node.name,
            model=device.model or node.model,
            free=False if device.holders else free_if_unheld,
            shared=device.shared or (node.is_shared and device.mig_instance is None),
        )
        for device in sorted(sampled, key=lambda device: device.position)
    ]
    if node.cards and {(device.uuid or "").lower() for device in devices} <= {card.uuid.lower() for card in node.cards}:
        devices = _registered_devices(node, devices, holders_by_uuid)
    else:
        devices += _unsampled_devices(node, devices, unplaced)
    model = node.model or next((device.model for device in devices if device.model), None)
    return replace(node, model=model, devices=tuple(devices), usage=summarize(devices))


def _registered_devices(node: Node, sampled: list[Device], holders_by_uuid: Mapping[str, list[Holder]]) -> list[Device]:
    """Return the cards of a HAMi or Volcano node, whose annotations give health and holders even without series."""
    devices = []
    for card in node.cards:
        uuid = card.uuid.lower()
        placeholder = Device(card.uuid, node=node.name, uuid=card.uuid, model=node.model, error=NO_SAMPLE, shared=True)
        for device in [device for device in sampled if (device.uuid or "").lower() == uuid] or [placeholder]:
            annotated = holders_by_uuid.get(uuid, ()) if device.mig_instance is None else ()
            holders = tuple(sorted({*device.holders, *annotated}, key=str))
            free_if_unheld = None if node.held_cards is None else True
            free = free_if_unheld if card.healthy and not holders else False
            if device.mig_instance is not None and free and uuid in holders_by_uuid:
                free = device.free
            devices.append(
                replace(device, holders=holders, free=free, error=device.error if card.healthy else UNHEALTHY)
            )
    return devices


def _unsampled_devices(node: Node, sampled: list[Device], unplaced: list[Holder]) -> list[Device]:
    """Return placeholders for the GPUs that the node advertises or is labelled with, and that no series shows."""
    placeholder = Device(node=node.name, model=node.model, error=NO_SAMPLE, shared=node.is_shared)
    if node.splits_cards or any(device.mig_instance is not None for device in sampled):
        if sampled or not (node.advertises_gpus or node.allocated):
            return []
        # We cannot tell how many cards are behind its resources.
        holders = tuple(dict.fromkeys(unplaced))
        return [replace(placeholder, card=f"{node.name}/", holders=holders, free=not holders)]
    certain = all(device.holders for device in sampled)
    placeholders = []
    for position in range(max(node.total_gpus, min(node.labelled_gpus or 0, MAX_CARDS_IN_A_NODE)) - len(sampled)):
        holders = tuple(unplaced[position : position + 1]) if certain else ()
        free = not holders if certain or not unplaced else None
        if free and position + len(sampled) >= node.total_gpus:  # Only a label knows of this card.
            free = None
        placeholders.append(replace(placeholder, card=f"{node.name}/?{position}", holders=holders, free=free))
    return placeholders


def model_totals(nodes: Iterable[Node]) -> tuple[ModelTotal, ...]:
    by_model: dict[str | None, list[Node]] = defaultdict(list)
    for node in nodes:
        by_model[node.model].append(node)
    totals = (_model_total(model, model_nodes) for model, model_nodes in by_model.items())
    return tuple(sorted(totals, key=lambda model_total: (-model_total.total_gpus, model_total.model or "")))


def _model_total(model: str | None, nodes: list[Node]) -> ModelTotal:
    shares = [node.total_shares for node in nodes]
    schedulable = [node.schedulable_gpus for node in nodes]
    return ModelTotal(
        model=model,
        nodes=len(nodes),
        free_nodes=sum(node.wholly_free for node in nodes),
        total_gpus=sum(node.total_gpus for node in nodes),
        allocated=total(node.allocated for node in nodes),
        free_gpus=known_sum(node.free_gpus for node in nodes),
        schedulable_gpus=known_sum(schedulable),
        largest_pod_gpus=None if None in schedulable else max(filter(None, schedulable), default=0),
        working_gpus=sum(node.working_gpus for node in nodes),
        restricted_gpus=known_sum(node.schedulable_gpus for node in nodes if node.restricted),
        physical_gpus=known_sum(node.physical_gpus for node in nodes),
        unhealthy_gpus=sum(node.unhealthy_gpus for node in nodes),
        total_shares=None if None in shares else math.fsum(filter(None, shares)),
    )


def known_sum(values: Iterable[int | None]) -> int | None:
    counts = list(values)
    return None if None in counts else sum(filter(None, counts))
