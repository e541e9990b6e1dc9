"""Reads Node objects, and adds the GPUs that DRA offers on them and that pods hold."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from kubectl_gputop.discovery.api_types import ApiStruct, Condition, ObjectMeta, Quantities, seconds
from kubectl_gputop.discovery.claims import Claims, Slice
from kubectl_gputop.discovery.resources import GpuResources, ResourceType
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.pods import Pod, total

_MODEL_LABELS = (
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "beta.amd.com/gpu.product-name",
    "gpu.intel.com/product",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
    "aliyun.accelerator/nvidia_name",
)
_LEAVING_TAINTS = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "karpenter.sh/disruption")


class _Taint(ApiStruct, frozen=True):
    key: str = ""
    effect: str = ""


class _Address(ApiStruct, frozen=True):
    address: str = ""


class _NodeSpec(ApiStruct, frozen=True):
    unschedulable: bool = False
    taints: tuple[_Taint, ...] = ()


class _NodeStatus(ApiStruct, frozen=True):
    capacity: Quantities = {}
    allocatable: Quantities | None = None
    conditions: tuple[Condition, ...] = ()
    addresses: tuple[_Address, ...] = ()


class NodeObject(ApiStruct, frozen=True):
    """A Node as the API server sends it."""

    metadata: ObjectMeta
    spec: _NodeSpec = _NodeSpec()
    status: _NodeStatus = _NodeStatus()


def read_node(resources: GpuResources, node: NodeObject) -> Node:
    meta, status = node.metadata, node.status
    labels = meta.labels or {}
    capacity = resources.amounts(status.capacity)
    allocatable = capacity if status.allocatable is None else resources.amounts(status.allocatable)

    def total_of(amounts: dict[str, float], resource_type: ResourceType) -> float:
        return sum(amount for name, amount in amounts.items() if resources.resource_type(name) is resource_type)

    gpus, shares = int(total_of(capacity, ResourceType.GPU)), total_of(capacity, ResourceType.SHARE)
    ready = next((condition for condition in status.conditions if condition.type == "Ready"), Condition())
    timestamps = [meta.creation_timestamp, *(condition.last_transition_time for condition in status.conditions)]
    return Node(
        name=meta.name,
        uid=meta.uid,
        labels=labels,
        ignored=meta.ignored(),
        status={"True": "Ready", "False": "NotReady"}.get(ready.status, "Unknown"),
        status_since=seconds(ready.last_transition_time),
        schedulable=not node.spec.unschedulable,
        taints=tuple(f"{taint.key}:{taint.effect}" for taint in node.spec.taints),
        leaving=bool(meta.deletion_timestamp) or any(taint.key in _LEAVING_TAINTS for taint in node.spec.taints),
        joined_at=seconds(min(filter(None, timestamps), default=None)),
        aliases=(labels.get("kubernetes.io/hostname", meta.name), *(address.address for address in status.addresses)),
        model=next((labels[label] for label in _MODEL_LABELS if label in labels), None),
        total_gpus=gpus,
        allocatable_gpus=int(total_of(allocatable, ResourceType.GPU)),
        # Shared by memory alone, a node has no fixed number of shares.
        total_shares=None if capacity and not (gpus or shares) else shares,
        modes=_modes(meta, capacity, resources),
    )


def _modes(meta: ObjectMeta, capacity: dict[str, float], resources: GpuResources) -> frozenset[str]:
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
    return frozenset(mode for mode, applies in (("mig", mig), ("shared", shared)) if applies)


def add_allocations(nodes: Iterable[Node], pods: Iterable[Pod], slices: Iterable[Slice], claims: Claims) -> list[Node]:
    """Return the nodes with their DRA devices and the GPUs that their pods hold."""
    pods_by_node: dict[str | None, list[Pod]] = defaultdict(list)
    for pod in pods:
        if (pod.gpu_request.slots or pod.gpu_request) and pod.is_allocated:
            pods_by_node[pod.node].append(pod)
    slices_by_node = _current_slices(slices)
    updated_nodes = []
    for node in nodes:
        if node_slices := slices_by_node.get(node.name):
            node = _with_dra_devices(node, node_slices)
        if node_pods := pods_by_node.get(node.name):
            allocated = total(claims.amount(pod.namespace, pod.gpu_request) for pod in node_pods)
            node = replace(node, allocated=allocated, slots=sum(pod.gpu_request.slots for pod in node_pods))
        updated_nodes.append(node)
    return updated_nodes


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
        node = replace(
            node, total_gpus=gpus, allocatable_gpus=gpus - sum(resource_slice.tainted_gpus for resource_slice in slices)
        )
    return replace(
        node,
        total_shares=max(node.total_shares or 0, sum(resource_slice.shares for resource_slice in slices)),
        model=node.model or slices[0].model,
        modes=node.modes | {"dra"},
    )
