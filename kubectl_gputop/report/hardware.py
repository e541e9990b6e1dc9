"""The cluster by node and by device, free ones too."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from kubectl_gputop.model.devices import Device, DeviceSample, Holder, Metric
from kubectl_gputop.model.errors import NotFoundError
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.nodes import ModelTotal, Node
from kubectl_gputop.model.pods import total
from kubectl_gputop.model.reports import Question
from kubectl_gputop.model.units import natural_order
from kubectl_gputop.report.join import Join
from kubectl_gputop.report.samples import newest
from kubectl_gputop.report.selection import near_names
from kubectl_gputop.report.usage import distinct, summarize

NO_SAMPLE = "no sample"


def select_nodes(nodes: Sequence[Node], question: Question) -> list[Node]:
    known = {node.name for node in nodes}
    for name in question.node_names:
        if name not in known:
            near = near_names(name, known)
            raise NotFoundError(f'no node "{name}".' + (f" Did you mean {', '.join(near)}?" if near else ""))
    chosen = (
        node
        for node in nodes
        if (not question.node_names or node.name in question.node_names) and question.node_selector.matches(node.labels)
    )
    return sorted(chosen, key=lambda node: natural_order(node.name))


def equip(join: Join, nodes: Sequence[Node], jobs: Iterable[Job]) -> tuple[list[Node], list[Device]]:
    """The nodes with their devices, and the devices that name no node of this cluster."""
    held: dict[tuple[str, int | None], list[Device]] = defaultdict(list)
    unplaced: dict[str | None, list[Holder]] = defaultdict(list)
    for job in jobs:
        for instance in job.instances:
            for device in instance.devices:
                held[device.key].append(device)
            if silent := instance.usage.expected - len(instance.devices):
                unplaced[instance.pod.node] += [Holder(job.namespace, instance.pod.name, job.name)] * silent
    placed: dict[str | None, list[Device]] = defaultdict(list)
    strays: list[Device] = []
    for node, readings in _cards(join, held):
        devices = _slices_or_card(join, readings, held)
        if node in join.nodes:
            placed[node] += devices
        elif len(join.samples.clusters) < 2:
            strays += devices
    return [_with_devices(node, placed[node.name], unplaced[node.name]) for node in nodes], strays


def _cards(join: Join, held: dict[tuple[str, int | None], list[Device]]) -> list[tuple[str | None, list[DeviceSample]]]:
    holders_node = {card: devices[0].node for (card, _), devices in held.items()}
    cards = []
    clusters: dict[str | None, set[str | None]] = defaultdict(set)
    for card, readings in join.samples.by_card.items():
        if readings:
            named = (join.names.resolve(reading.device.node, reading.exporter) for reading in readings)
            node = holders_node.get(card) or min(filter(None, named), default=None)
            cards.append((node, readings))
            clusters[node].update(reading.cluster for reading in readings if reading.cluster)
    return [(node, readings) for node, readings in cards if len(clusters[node]) < 2]


def _slices_or_card(
    join: Join, readings: list[DeviceSample], held: dict[tuple[str, int | None], list[Device]]
) -> list[Device]:
    by_instance: dict[int | None, list[Device]] = defaultdict(list)
    for reading in readings:
        by_instance[reading.device.mig_instance].append(reading.device)
    if len(by_instance) > 1:
        by_instance.pop(None, None)
    devices = []
    for copies in by_instance.values():
        views = held.get(copies[0].key, [])
        if len(copies) == len(views) == 1 and not views[0].per_pod:
            devices.append(views[0])
            continue
        if whole := [copy for copy in copies if not copy.per_pod]:
            device = newest(whole)
        else:
            device = distinct(views or [newest(copies)])[0]
            if Metric.MEMORY_TOTAL in device.per_pod:  # The pods' limits are not the card's size.
                device = replace(device, memory_total_bytes=None)
        holders = tuple(sorted((holder for view in views for holder in view.holders), key=str))
        shared = any(one.shared for one in (*copies, *views))
        devices.append(
            replace(join.samples.with_card_values(device), holders=holders, shared=shared, per_pod=frozenset())
        )
    return devices


def _with_devices(node: Node, devices: list[Device], unplaced: list[Holder]) -> Node:
    """`unplaced` has an entry for each allocated GPU that no series shows. Any unheld device could be it."""
    vacant = None if unplaced or node.slots else True
    time_sliced = "shared" in node.modes
    rows = [
        replace(
            device,
            node=node.name,
            model=device.model or node.model,
            free=False if device.holders else vacant,
            shared=device.shared or (time_sliced and device.mig_instance is None),
        )
        for device in sorted(devices, key=lambda device: device.position)
    ]
    blank = Device(node=node.name, model=node.model, error=NO_SAMPLE, shared=time_sliced)
    if node.modes - {"dra"} or any(device.mig_instance is not None for device in rows):
        if not rows and node.has_gpus:  # We cannot tell how many cards are behind its resources.
            holders = tuple(dict.fromkeys(unplaced))
            rows.append(replace(blank, card=f"{node.name}/", holders=holders, free=not holders))
    else:
        certain = all(row.holders for row in rows)
        for place in range(node.total_gpus - len(rows)):
            holders = tuple(unplaced[place : place + 1]) if certain else ()
            free = not holders if certain or not unplaced else None
            rows.append(replace(blank, card=f"{node.name}/?{place}", holders=holders, free=free))
    model = node.model or next((row.model for row in rows if row.model), None)
    return replace(node, model=model, devices=tuple(rows), usage=summarize(rows))


def model_totals(nodes: Iterable[Node]) -> tuple[ModelTotal, ...]:
    by_model: dict[str | None, list[Node]] = defaultdict(list)
    for node in nodes:
        by_model[node.model].append(node)

    def free(among: Iterable[Node]) -> int | None:
        counts = [node.free_gpus for node in among]
        return None if None in counts else sum(filter(None, counts))

    totals = (
        ModelTotal(
            model,
            len(same),
            sum(node.usable and not (node.allocated or node.slots or node.unhealthy_gpus) for node in same),
            sum(node.total_gpus for node in same),
            total(node.allocated for node in same),
            free(same),
            free(node for node in same if node.usable),
            sum(node.unhealthy_gpus for node in same),
            None if any(n.total_shares is None for n in same) else math.fsum(n.total_shares or 0 for n in same),
        )
        for model, same in by_model.items()
    )
    return tuple(sorted(totals, key=lambda one: (-one.total_gpus, one.model or "")))
