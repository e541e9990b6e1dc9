"""Reads what pods and pod templates ask of the scheduler. That costs time, so only `why` and `fit` have it read."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from msgspec import field
from msgspec.structs import replace

from kubectl_gputop.discovery import api_types
from kubectl_gputop.discovery.api_types import (
    UNREADABLE,
    Annotations,
    ApiStruct,
    Container,
    Json,
    Resources,
    SelectorTerm,
    dig,
)
from kubectl_gputop.discovery.pods import PodObject, read_pod
from kubectl_gputop.discovery.resources import GpuResources, parse_amounts
from kubectl_gputop.model.amounts import Amounts, effective_amounts
from kubectl_gputop.model.demands import POD_SLOTS, Demand, NodeTerm, Toleration
from kubectl_gputop.model.pods import Pod, PodSet
from kubectl_gputop.model.resource_names import ResourceType
from kubectl_gputop.model.selectors import Selector

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_RUNTIME_CLASS = "what a RuntimeClass adds to a pod is"
_PORTABLE_VOLUMES = {"name", "configMap", "secret", "emptyDir", "downwardAPI", "projected", "hostPath", "nfs", "image"}


class _Gate(ApiStruct, frozen=True):
    name: str


class _SchedulingContainer(Container, frozen=True):
    image: str | None = None


class _SchedulingSpec(api_types.PodSpec, frozen=True):
    containers: tuple[_SchedulingContainer, ...] | None = None
    overhead: api_types.Quantities | None = None
    node_selector: dict[str, str] | None = None
    tolerations: tuple[Toleration, ...] | None = None
    affinity: Json | None = None
    spreads: tuple[Json, ...] | None = field(default=None, name="topologySpreadConstraints")
    volumes: tuple[Json, ...] | None = None
    runtime_class_name: str | None = None
    scheduler_name: str | None = None
    scheduling_gates: tuple[_Gate, ...] | None = None
    priority_class_name: str | None = None
    priority: int | None = None
    active_deadline_seconds: int | None = None

    def all_containers(self) -> tuple[Container, ...]:
        return (*(self.containers or ()), *(self.init_containers or ()))


class SchedulingPodObject(PodObject, frozen=True):
    spec: _SchedulingSpec = _SchedulingSpec()


class DemandReader:
    """Reads pods and pod templates with their demands. A spec of the wrong shape raises one of UNREADABLE."""

    def __init__(self, resources: GpuResources) -> None:
        self._resources = resources
        self._bound_demands: dict[bytes, Demand] = {}

    def pod(self, pod: SchedulingPodObject) -> Pod:
        meta, spec = pod.metadata, _during_resize(pod)
        if not spec.node_name:
            demand = self._demand(spec, meta.labels or {}, meta.annotations, is_template=False)
        else:  # Most pods of a cluster are bound, and ask for the same as some other.
            key = msgspec.msgpack.encode(
                (spec.containers, spec.init_containers, spec.resources, spec.overhead, spec.affinity, spec.priority)
            )
            demand = self._bound_demands.get(key) or self._bound_demands.setdefault(key, self._bound_demand(spec))
        return replace(read_pod(self._resources, pod), demand=demand)

    def occupant(self, pod: SchedulingPodObject) -> Pod:
        """Read a pod that matters for the room that it takes, which a mistyped GPU fraction does not change."""
        try:
            return self.pod(pod)
        except ValueError:
            return self.pod(replace(pod, metadata=replace(pod.metadata, annotations=Annotations())))

    def listed_pod_set(self, role: str, count: int, template: Json | None) -> PodSet:
        """Read a template of a job that exists. One whose demand is malformed still has its GPUs, as in `job`."""
        try:
            return replace(self.pod_set(role, count, template), template=None)
        except UNREADABLE:
            return self._resources.pod_set(role, count, template)

    def with_template(self, pods: PodSet, template: Json, is_admitted: bool = False) -> PodSet:
        """Read the pods again, after admission has changed their template."""
        changed = self.pod_set(pods.role, pods.count, template)
        demand = changed.demand if pods.demand.is_complete else changed.demand.as_incomplete()
        if is_admitted:
            unmodelled = tuple(clause for clause in demand.unmodelled if not clause.startswith(_RUNTIME_CLASS))
            demand = replace(demand, is_admitted=True, unmodelled=unmodelled)
        return replace(pods, gpu_request=changed.gpu_request, demand=demand, template=template)

    def pod_set(self, role: str, count: int, template: Json | None) -> PodSet:
        spec = msgspec.convert(dig(template, "spec", default={}), _SchedulingSpec)
        labels = msgspec.convert(dig(template, "metadata", "labels", default={}), dict[str, str])
        annotations = msgspec.convert(dig(template, "metadata", "annotations", default={}), Annotations)
        demand = self._demand(spec, labels, annotations, is_template=True)
        if not any(container.name or container.image for container in spec.containers or ()):
            demand = demand.as_incomplete()
        return PodSet(role, count, self._resources.request_of_spec(spec, annotations), demand, template=template)

    def _bound_demand(self, spec: _SchedulingSpec) -> Demand:
        requests = _requests(spec)
        terms = dig(spec.affinity, "podAntiAffinity", _REQUIRED, default=())
        selectors = [term["labelSelector"] for term in terms if term.get("labelSelector") is not None]
        return Demand(
            requests=requests,
            node_requests={name: requests[name] for name in requests if self._is_counted_by_nodes(name)}
            | {POD_SLOTS: 1},
            anti_affinity=tuple(term.of_labels() for term in msgspec.convert(selectors, list[SelectorTerm])),
            priority=spec.priority or 0,
        )

    def _demand(
        self, spec: _SchedulingSpec, labels: dict[str, str], annotations: Annotations, is_template: bool
    ) -> Demand:
        demand = self._bound_demand(spec)
        uncounted = [f"{name} is" for name in demand.requests if name not in demand.node_requests]
        return replace(
            demand,
            limits=_with_overhead(spec, _of_containers(spec, _limits) | _limits(spec.resources)),
            gpu_resources=tuple(name for name in demand.node_requests if self._resources.resource_type(name)),
            labels=labels,
            node_name=spec.node_name,
            node_selector=spec.node_selector or {},
            node_affinity=_node_affinity(spec),
            tolerations=spec.tolerations or (),
            scheduler_name=spec.scheduler_name or demand.scheduler_name,
            scheduling_gates=tuple(gate.name for gate in spec.scheduling_gates or ()),
            pod_groups=tuple(filter(None, (annotations.volcano_group, annotations.kai_group))),
            priority_class=spec.priority_class_name,
            quota_scopes=frozenset(_quota_scopes(spec)),
            unset=frozenset(_unset(spec)),
            is_template=is_template,
            unmodelled=tuple(
                f"{feature} not modelled" for feature in _features(spec, annotations, is_template) + uncounted
            ),
        )

    def _is_counted_by_nodes(self, name: str) -> bool:
        """Tell whether a node's allocatable limits the resource. A sharing scheduler or DRA hands out the others."""
        is_part = self._resources.resource_type(name) in (ResourceType.SIZE, ResourceType.PERCENT)
        return not (is_part or name.startswith(("deviceclass.resource.kubernetes.io/", "volcano.sh/vgpu-memory")))


def _during_resize(pod: SchedulingPodObject) -> _SchedulingSpec:
    """Return the spec with the requests that the scheduler counts: the larger of those wanted and those in force."""
    resizes = [condition for condition in pod.status.conditions if condition.type.startswith("PodResize")]
    if not resizes:
        return pod.spec
    is_infeasible = any(condition.reason == "Infeasible" for condition in resizes)
    in_force = {
        status.name: _defaulted_requests(msgspec.json.decode(status.resources, type=Resources | None))
        for status in pod.status.container_statuses
        if status.resources
    }

    def resized(container: _SchedulingContainer) -> _SchedulingContainer:
        wanted = Counter({} if is_infeasible else _defaulted_requests(container.resources))
        requests = wanted | Counter(in_force[container.name])
        return replace(container, resources=Resources(requests=dict(requests)))

    containers = (resized(entry) if entry.name in in_force else entry for entry in pod.spec.containers or ())
    return replace(pod.spec, containers=tuple(containers))


def _limits(resources: Resources | None) -> Amounts:
    return parse_amounts(resources.limits if resources else None)


def _defaulted_requests(resources: Resources | None) -> Amounts:
    """Return the requests. The API server takes a limit for the request where there is none."""
    return _limits(resources) | parse_amounts(resources.requests if resources else None)


def _of_containers(spec: _SchedulingSpec, amounts_of: Callable[[Resources | None], Amounts]) -> Amounts:
    return effective_amounts(
        (amounts_of(container.resources) for container in spec.containers or ()),
        ((amounts_of(container.resources), container.is_sidecar) for container in spec.init_containers or ()),
    )


def _with_overhead(spec: _SchedulingSpec, amounts: Amounts) -> Amounts:
    return dict(Counter(amounts) + Counter(parse_amounts(spec.overhead)))


def _requests(spec: _SchedulingSpec) -> Amounts:
    requests = _of_containers(spec, _defaulted_requests)
    if spec.resources:  # The pod's own requests replace its containers'. Its limits stand in only if those have none.
        requests = _limits(spec.resources) | requests | parse_amounts(spec.resources.requests)
    return _with_overhead(spec, requests)


def _node_affinity(spec: _SchedulingSpec) -> tuple[NodeTerm, ...] | None:
    if (required := dig(spec.affinity, "nodeAffinity", _REQUIRED)) is None:
        return None
    return tuple(
        NodeTerm(term.of_labels(), Selector(term.match_fields or ()))
        for term in msgspec.convert(required.get("nodeSelectorTerms") or (), list[SelectorTerm])
        if term.match_expressions or term.match_fields  # An empty term matches no node.
    )


def _unset(spec: _SchedulingSpec) -> Iterator[str]:
    for section, amounts_of in (("requests", _defaulted_requests), ("limits", _limits)):
        for name in {"cpu", "memory"} - amounts_of(spec.resources).keys():
            if any(name not in amounts_of(container.resources) for container in spec.all_containers()):
                yield f"{section}.{name}"


def _quota_scopes(spec: _SchedulingSpec) -> Iterator[str]:
    yield "NotTerminating" if spec.active_deadline_seconds is None else "Terminating"
    all_resources = (spec.resources, *(container.resources for container in spec.all_containers()))
    is_burstable = any({"cpu", "memory"} & _defaulted_requests(resources).keys() for resources in all_resources)
    yield "NotBestEffort" if is_burstable else "BestEffort"
    terms = [
        term.get("podAffinityTerm", term)
        for kind in ("podAffinity", "podAntiAffinity")
        for strength in ("required", "preferred")
        for term in dig(spec.affinity, kind, f"{strength}DuringSchedulingIgnoredDuringExecution", default=())
    ]
    if any(term.get("namespaces") or term.get("namespaceSelector") is not None for term in terms):
        yield "CrossNamespacePodAffinity"


def _features(spec: _SchedulingSpec, annotations: Annotations, is_template: bool) -> list[str]:
    """Return the features of the pod that could rule out a node, and that we do not model."""
    ports = [port for container in spec.all_containers() for port in container.ports or ()]
    features: dict[str, Any] = {
        "pod affinity is": dig(spec.affinity, "podAffinity", _REQUIRED),
        "pod anti-affinity is": dig(spec.affinity, "podAntiAffinity", _REQUIRED),
        "topology spread is": any(spread.get("whenUnsatisfiable") != "ScheduleAnyway" for spread in spec.spreads or ()),
        "persistent volumes are": any(set(volume) - _PORTABLE_VOLUMES for volume in spec.volumes or ()),
        "host ports are": any(port.host_port or spec.host_network for port in ports),
        "DRA claims are": spec.resource_claims,
        "GPU fractions are": annotations.gpu_fraction or annotations.gpu_memory,
        "native gang scheduling is": spec.scheduling_group,
        _RUNTIME_CLASS: is_template and spec.runtime_class_name,
    }
    return [feature for feature, is_used in features.items() if is_used]
