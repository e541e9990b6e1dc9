"""Reads what nodes offer and what their bound pods take, as the scheduler counts it."""

import math
from collections import defaultdict
from collections.abc import Iterable

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from kubectl_gputop.discovery import gpu_labels
from kubectl_gputop.discovery.api_types import ApiStruct, Condition, ObjectMeta, Quantities
from kubectl_gputop.discovery.card_register import registered_cards
from kubectl_gputop.discovery.demands import ResourceSpec, pod_requests
from kubectl_gputop.discovery.resources import GpuResources, parse_quantity
from kubectl_gputop.model.capacity import POD_SLOTS, ClusterCapacity, NodeCapacity, SelectorTerm, Taint
from kubectl_gputop.model.devices import PodKey
from kubectl_gputop.model.resource_names import ResourceType
from kubectl_gputop.model.scheduling import Requests

# The node controller adds these a moment after the condition changes.
_READINESS_TAINTS = {
    "False": Taint("node.kubernetes.io/not-ready", effect="NoSchedule"),
    "Unknown": Taint("node.kubernetes.io/unreachable", effect="NoSchedule"),
}


class _NodeSpec(ApiStruct, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class _NodeStatus(ApiStruct, frozen=True):
    capacity: Quantities = {}
    allocatable: Quantities | None = None
    conditions: tuple[Condition, ...] = ()


class SchedulerNode(ApiStruct, frozen=True):
    """The fields of a Node that the scheduler reads."""

    metadata: ObjectMeta
    spec: _NodeSpec = _NodeSpec()
    status: _NodeStatus = _NodeStatus()


class _AffinityTerm(ApiStruct, frozen=True):
    label_selector: SelectorTerm | None = None


class _AntiAffinity(ApiStruct, frozen=True):
    required: tuple[_AffinityTerm, ...] = field(default=(), name="requiredDuringSchedulingIgnoredDuringExecution")


class _Affinity(ApiStruct, frozen=True):
    pod_anti_affinity: _AntiAffinity = _AntiAffinity()


class _PodSpec(ResourceSpec, frozen=True):
    node_name: str = ""
    affinity: _Affinity = _Affinity()


class _PodName(ApiStruct, frozen=True):
    namespace: str = ""
    name: str = ""


class _PodStatus(ApiStruct, frozen=True):
    phase: str = ""


class SchedulerPod(ApiStruct, frozen=True):
    """The fields of a bound Pod that the scheduler reads."""

    metadata: _PodName
    spec: _PodSpec
    status: _PodStatus = _PodStatus()


class BoundPod(Struct, frozen=True, gc=False):
    """What one pod takes from its node."""

    key: PodKey
    node: str
    requests: Requests
    anti_affinities: tuple[SelectorTerm, ...]


class BoundPodReader:
    """Reads bound pods. Most pods of a cluster ask for the same as some other, so equal requests are counted once."""

    def __init__(self) -> None:
        self._requests: dict[bytes, Requests] = {}

    def read(self, pod: SchedulerPod) -> BoundPod | None:
        spec = pod.spec
        if not spec.node_name or pod.status.phase in ("Succeeded", "Failed"):
            return None
        shape = msgspec.msgpack.encode((spec.containers, spec.init_containers, spec.resources, spec.overhead))
        if shape not in self._requests:
            self._requests[shape] = pod_requests(spec) | {POD_SLOTS: 1}
        terms = spec.affinity.pod_anti_affinity.required
        selectors = tuple(term.label_selector for term in terms if term.label_selector)
        return BoundPod((pod.metadata.namespace, pod.metadata.name), spec.node_name, self._requests[shape], selectors)


def read_empty_node(resources: GpuResources, node: SchedulerNode) -> NodeCapacity:
    status, labels = node.status, node.metadata.labels or {}
    quantities = status.capacity if status.allocatable is None else status.allocatable
    allocatable = {POD_SLOTS: math.inf} | {name: parse_quantity(text) for name, text in quantities.items()}
    ready = next((condition.status for condition in status.conditions if condition.type == "Ready"), "")
    cards = registered_cards(node.metadata.annotations)
    return NodeCapacity(
        name=node.metadata.name,
        allocatable=allocatable,
        free=allocatable,
        gpu_resources=tuple(
            name
            for name in resources.amounts(quantities)
            if resources.resource_type(name) in (ResourceType.GPU, ResourceType.SHARE)
        ),
        labels=labels,
        taints=(*node.spec.taints, *filter(None, [_READINESS_TAINTS.get(ready)])),
        cordoned=node.spec.unschedulable,
        model=gpu_labels.model(labels) or (cards[0].model if cards else None) or None,
        has_virtual_gpus=bool(cards),
    )


def fill_nodes(nodes: Iterable[NodeCapacity], pods: Iterable[BoundPod]) -> ClusterCapacity:
    pods_by_node: dict[str, dict[PodKey, Requests]] = defaultdict(dict)
    anti_affinities: list[SelectorTerm] = []
    for pod in pods:
        pods_by_node[pod.node][pod.key] = pod.requests
        anti_affinities += pod.anti_affinities
    filled = []
    for node in nodes:
        free = dict(node.allocatable)
        for requests in pods_by_node[node.name].values():
            for name, amount in requests.items():
                free[name] = free.get(name, 0) - amount
        filled.append(replace(node, free=free, pods=pods_by_node[node.name]))
    return ClusterCapacity(nodes=tuple(filled), anti_affinities=tuple(anti_affinities))
