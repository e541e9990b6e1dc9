"""Reads Node objects, and adds the GPUs that DRA offers on them and that pods hold."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from kubectl_gputop.discovery import gpu_labels
from kubectl_gputop.discovery.api_types import ApiStruct, Condition, ObjectMeta, Quantities, seconds
from kubectl_gputop.discovery.card_register import registered_cards
from kubectl_gputop.discovery.claims import Claims, Slice
from kubectl_gputop.discovery.node_health import read_health
from kubectl_gputop.discovery.resources import GpuResources, parse_amounts
from kubectl_gputop.model.demands import POD_SLOTS, Taint
from kubectl_gputop.model.nodes import Mode, Node, RegisteredCard
from kubectl_gputop.model.pods import Pod, total
from kubectl_gputop.model.resource_names import ResourceType, is_for_virtual_machines

_COUNTED_TYPES = (ResourceType.GPU, ResourceType.SHARE)
_LEAVING_TAINTS = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "karpenter.sh/disruption")


class _Address(ApiStruct, frozen=True):
    address: str = ""


class _NodeSpec(ApiStruct, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class _NodeStatus(ApiStruct, frozen=True):
    capacity: Quantities = {}
    allocatable: Quantities | None = None
    conditions: tuple[Condition, ...] = ()
    addresses: tuple[_Address, ...] = ()


class NodeObject(ApiStruct, frozen=True):
    metadata: ObjectMeta
    spec: _NodeSpec = _NodeSpec()
    status: _NodeStatus = _NodeStatus()


def read_node(resources: GpuResources, node: NodeObject) -> Node:
    meta, status = node.metadata, node.status
    labels = meta.labels or {}
    capacity = resources.amounts(status.capacity)
    quantities = status.capacity if status.allocatable is None else status.allocatable
    allocatable = resources.amounts(quantities)

    def total_of(amounts: dict[str, float], resource_type: ResourceType) -> float:
        return sum(amount for name, amount in amounts.items() if resources.resource_type(name) is resource_type)

    gpus, shares = int(total_of(capacity, ResourceType.GPU)), total_of(capacity, ResourceType.SHARE)
    ready = next((condition for condition in status.conditions if condition.type == "Ready"), Condition())
    timestamps = [meta.creation_timestamp, *(condition.last_transition_time for condition in status.conditions)]
    modes, gpu_label = _modes(meta, capacity, resources), gpu_labels.gpu_label(labels)
    result = Node(
        name=meta.name,
        uid=meta.uid,
        labels=labels,
        ignored=meta.ignored(),
        status={"True": "Ready", "False": "NotReady"}.get(ready.status, "Unknown"),
        status_since=seconds(ready.last_transition_time),
        schedulable=not node.spec.unschedulable,
        taints=node.spec.taints,
        leaving=bool(meta.deletion_timestamp) or any(taint.key in _LEAVING_TAINTS for taint in node.spec.taints),
        autoscaler_keeps_it=meta.annotations.scale_down_disabled is not None,
        health=tuple(read_health(status.conditions, labels, node.spec.taints)),
        joined_at=seconds(min(filter(None, timestamps), default=None)),
        aliases=(labels.get("kubernetes.io/hostname", meta.name), *(address.address for address in status.addresses)),
        allocatable={POD_SLOTS: math.inf} | parse_amounts(quantities),
        gpu_resources=tuple(name for name in allocatable if resources.resource_type(name) in _COUNTED_TYPES),
        model=gpu_labels.model(labels),
        total_gpus=gpus,
        allocatable_gpus=int(total_of(allocatable, ResourceType.GPU)),
        # Shared by memory alone, a node has no fixed number of shares.
        total_shares=None if capacity and not (gpus or shares) else shares,
        modes=modes,
        gpu_label=gpu_label,
        # With MIG, the label counts slices or only the cards without any, depending on the strategy.
        labelled_gpus=gpu_labels.gpu_count(labels) if gpu_label and Mode.MIG not in modes else None,
        slots_per_card=gpu_labels.slots_per_card(labels),
        uncounted_resources=tuple(resources.uncounted(status.capacity)),
        device_plugin_off=gpu_labels.device_plugin_is_off(labels),
    )
    result = replace(result, advertised_cards=_advertised_cards(result))
    allocatable_slots = result.allocatable_gpus + total_of(allocatable, ResourceType.SHARE)
    cards = registered_cards(meta.annotations)
    return _with_registered_cards(result, cards, allocatable_slots) if cards else result


def _advertised_cards(node: Node) -> int | None:
    if Mode.MIG in node.modes or node.total_shares != 0:
        return None
    if node.total_gpus == node.labelled_gpus:  # The label of the replicas may have outlived the sharing.
        return node.total_gpus
    cards, rest = divmod(node.total_gpus, node.slots_per_card)
    return None if rest else cards


def _with_registered_cards(node: Node, cards: tuple[RegisteredCard, ...], allocatable_slots: float) -> Node:
    """Count the cards as GPUs and the slots as shares, since HAMi and Volcano advertise each card as several slots."""
    slots = sum(card.slots for card in cards)
    if node.total_gpus == len(cards) != slots:  # The annotation has outlived its plugin, and another offers the cards.
        return node
    allocatable = sum(card.healthy for card in cards)
    # Where the slots go by a name that we do not know, only the annotation tells how many cards are left.
    if allocatable_slots < slots and (node.advertises_gpus or not node.uncounted_resources):
        allocatable = min(allocatable, math.ceil(allocatable_slots * len(cards) / slots))
    return replace(
        node,
        cards=cards,
        advertised_cards=len(cards),
        held_cards=0,
        model=node.model or cards[0].model or None,
        total_gpus=len(cards),
        allocatable_gpus=allocatable,
        total_shares=node.total_gpus + (node.total_shares or 0),
        slots_per_card=1,
        modes=node.modes | {Mode.SHARED},
    )


def _modes(meta: ObjectMeta, capacity: dict[str, float], resources: GpuResources) -> frozenset[Mode]:
    labels = meta.labels or {}
    product = labels.get("nvidia.com/gpu.product", "")
    fractional = [name for name in capacity if resources.resource_type(name) is not ResourceType.GPU]
    slices = [name for name in fractional if "/mig-" in name or "_nps" in name]
    mig = slices or "-MIG-" in product or "cloud.google.com/gke-gpu-partition-size" in labels
    shared = (
        len(fractional) > len(slices)
        or any(name.endswith(".shared") for name in fractional)
        or product.endswith("-SHARED")
        or labels.get("nvidia.com/gpu.sharing-strategy", "none") != "none"
        or labels.get("nvidia.com/gpu.replicas", "1") not in ("0", "1")
        or "cloud.google.com/gke-gpu-sharing-strategy" in labels
        or meta.annotations.hami_devices is not None
    )
    vm = gpu_labels.serves_virtual_machines(labels) or any(map(is_for_virtual_machines, capacity))
    return frozenset(mode for mode, applies in ((Mode.MIG, mig), (Mode.SHARED, shared), (Mode.VM, vm)) if applies)


def add_allocations(
    nodes: Iterable[Node], pods: Iterable[Pod], slices: Iterable[Slice] | None, claims: Claims
) -> list[Node]:
    """Return the nodes with their DRA devices and the GPUs that their pods hold. `slices` is None if unread."""
    pods_by_node: dict[str | None, list[Pod]] = defaultdict(list)
    for pod in pods:
        if (pod.gpu_request.slots or pod.gpu_request) and pod.is_allocated:
            pods_by_node[pod.node].append(pod)
    slices_by_node = _current_slices(slices or ())
    updated_nodes = []
    for node in nodes:
        if node_slices := slices_by_node.get(node.name):
            node = _with_dra_devices(node, node_slices)
        if node_pods := pods_by_node.get(node.name):
            allocated = total(claims.amount(pod.namespace, pod.gpu_request) for pod in node_pods)
            node = replace(node, allocated=allocated, slots=sum(pod.gpu_request.slots for pod in node_pods))
            if node.cards:
                node = replace(node, held_cards=_held_cards(node.cards, node_pods))
        # A pod that got its GPUs without a claim shows that the node relies on a device plugin.
        if slices is None and not (node_pods and not any(pod.gpu_request.claims for pod in node_pods)):
            node = replace(node, may_have_dra_devices=True)
        updated_nodes.append(node)
    return updated_nodes


def add_free_amounts(nodes: Iterable[Node], pods: Iterable[Pod]) -> list[Node]:
    """Return the nodes with what these pods leave of them, as the scheduler counts it."""
    taken: dict[str | None, Counter[str]] = defaultdict(Counter)
    for pod in pods:
        taken[pod.node].update(pod.demand.node_requests)
    return [
        replace(node, free={name: amount - taken[node.name][name] for name, amount in node.allocatable.items()})
        for node in nodes
    ]


def _held_cards(cards: Iterable[RegisteredCard], pods: list[Pod]) -> int | None:
    if not all(pod.gpu_request.cards for pod in pods):
        return None
    uuids = {uuid for pod in pods for uuid in pod.gpu_request.cards}
    return sum(card.healthy and card.uuid.lower() in uuids for card in cards)


def _current_slices(slices: Iterable[Slice]) -> dict[str | None, list[Slice]]:
    newest: dict[tuple[str, str], int] = {}
    by_node: dict[str | None, list[Slice]] = defaultdict(list)
    for resource_slice in sorted(slices, key=lambda resource_slice: -resource_slice.generation):
        if newest.setdefault(resource_slice.pool, resource_slice.generation) == resource_slice.generation and (
            resource_slice.gpus or resource_slice.shares
        ):
            by_node[resource_slice.node].append(resource_slice)
    return by_node


def _with_dra_devices(node: Node, slices: list[Slice]) -> Node:
    gpus = sum(resource_slice.gpus for resource_slice in slices)
    if gpus > node.total_gpus:  # Otherwise a device plugin offers the same cards.
        tainted = sum(resource_slice.tainted_gpus for resource_slice in slices)
        node = replace(node, total_gpus=gpus, allocatable_gpus=gpus - tainted)
        node = replace(node, advertised_cards=_advertised_cards(node))
    return replace(
        node,
        total_shares=max(node.total_shares or 0, sum(resource_slice.shares for resource_slice in slices)),
        model=node.model or slices[0].model,
        modes=node.modes | {Mode.DRA},
    )
