"""Reads from a pod spec which nodes it accepts, and which of its wishes we do not model."""

from collections.abc import Iterator

import msgspec

from kubectl_gputop.discovery.api_types import Json, dig
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.model.capacity import POD_SLOTS, Constraints, EqualPods
from kubectl_gputop.model.resource_names import ResourceType
from kubectl_gputop.model.scheduling import Demand

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_VOLUMES_ON_ANY_NODE = {
    "name",
    "configMap",
    "secret",
    "emptyDir",
    "downwardAPI",
    "projected",
    "hostPath",
    "nfs",
    "image",
}


def _is_counted_by_nodes(resources: GpuResources, name: str) -> bool:
    """A GPU-sharing scheduler or DRA hands out the others, so a node's allocatable says nothing about them."""
    is_part = resources.resource_type(name) in (ResourceType.SIZE, ResourceType.PERCENT)
    return not (is_part or name.startswith(("deviceclass.resource.kubernetes.io/", "volcano.sh/vgpu-memory")))


def read_equal_pods(resources: GpuResources, demand: Demand) -> EqualPods:
    """A spec of the wrong shape raises one of `workloads.UNREADABLE`."""
    spec = demand.spec
    required = dig(spec, "affinity", "nodeAffinity", _REQUIRED)
    constraints = {
        "node_name": spec.get("nodeName"),
        "node_selector": spec.get("nodeSelector") or {},
        "tolerations": spec.get("tolerations") or (),
        "affinity_terms": None if required is None else required.get("nodeSelectorTerms") or (),
    }
    requests = {
        name: amount for name, amount in demand.requests.items() if amount and _is_counted_by_nodes(resources, name)
    }
    return EqualPods(
        count=demand.count,
        requests=requests | {POD_SLOTS: 1},
        gpu_resources=tuple(name for name in requests if resources.resource_type(name)),
        constraints=msgspec.convert(constraints, Constraints),
        labels=msgspec.convert(demand.metadata.get("labels") or {}, dict[str, str]),
        is_template=demand.is_template,
        is_complete=demand.is_complete,
        unmodelled=tuple(_unmodelled(resources, demand)),
    )


def _unmodelled(resources: GpuResources, demand: Demand) -> Iterator[str]:
    spec, annotations = demand.spec, demand.metadata.get("annotations") or {}
    containers: list[Json] = [*(spec.get("containers") or ()), *(spec.get("initContainers") or ())]
    ports = [port for container in containers for port in container.get("ports") or ()]
    spreads = spec.get("topologySpreadConstraints") or ()
    features = {
        "pod affinity is": dig(spec, "affinity", "podAffinity", _REQUIRED),
        "pod anti-affinity is": dig(spec, "affinity", "podAntiAffinity", _REQUIRED),
        "topology spread is": any(spread.get("whenUnsatisfiable") != "ScheduleAnyway" for spread in spreads),
        "persistent volumes are": any(set(volume) - _VOLUMES_ON_ANY_NODE for volume in spec.get("volumes") or ()),
        "host ports are": any(port.get("hostPort") or spec.get("hostNetwork") for port in ports),
        "DRA claims are": spec.get("resourceClaims"),
        "GPU fractions are": "gpu-fraction" in annotations or "gpu-memory" in annotations,
        "what a RuntimeClass adds to a pod is": demand.is_template and spec.get("runtimeClassName"),
    }
    yield from (f"{feature} not modelled" for feature, is_used in features.items() if is_used)
    yield from (f"{name} is not modelled" for name in demand.requests if not _is_counted_by_nodes(resources, name))
    if not demand.is_complete:
        yield "the operator builds the pods, so not all that they ask for is known"
