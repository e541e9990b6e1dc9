"""Works out what the API server's quota admission would say to new pods."""

import shlex
from collections.abc import Sequence

import msgspec

from kubectl_gputop.discovery.api_types import ApiStruct, Json, ObjectMeta, Quantities, dig
from kubectl_gputop.discovery.demands import ResourceSpec, pod_requests
from kubectl_gputop.discovery.headroom import exceeds, shortfall
from kubectl_gputop.discovery.resources import parse_quantity
from kubectl_gputop.kube.api_discovery import Resource
from kubectl_gputop.model.explanations import Cause, Evidence, Explanation
from kubectl_gputop.model.jobs import GroupKind
from kubectl_gputop.model.scheduling import Admission, Demand, Quota

RESOURCE_QUOTAS = Resource(GroupKind("", "ResourceQuota", "resourcequotas", ("quota",)))
_COMPUTE = ("cpu", "memory", "ephemeral-storage")
_POD_COUNTS = ("pods", "count/pods")
_DEVICE_CLASS = ".deviceclass.resource.k8s.io/devices"


class _Scope(ApiStruct, frozen=True):
    scope_name: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class _ScopeSelector(ApiStruct, frozen=True):
    match_expressions: tuple[_Scope, ...] = ()


class _Spec(ApiStruct, frozen=True):
    hard: Quantities = {}
    scopes: tuple[str, ...] = ()
    scope_selector: _ScopeSelector = _ScopeSelector()


class _Status(ApiStruct, frozen=True):
    hard: Quantities = {}
    used: Quantities = {}


class QuotaObject(ApiStruct, frozen=True):
    """A ResourceQuota as the API server sends it."""

    metadata: ObjectMeta
    spec: _Spec = _Spec()
    status: _Status = _Status()


def _limits_pods(resource: str) -> bool:
    """An extended resource is enforced only as `requests.NAME`, whatever else the quota lists."""
    prefix, _, name = resource.partition(".")
    if prefix == "requests":
        return name != "storage"
    bare = resource in (*_POD_COUNTS, *_COMPUTE) or resource.startswith("hugepages-")
    return bare or (prefix == "limits" and name in _COMPUTE) or resource.endswith(_DEVICE_CLASS)


def _containers(spec: Json) -> list[Json]:
    return [*(spec.get("containers") or ()), *(spec.get("initContainers") or ())]


def _sets(holder: Json, resource: str) -> bool:
    sections = ("limits",) if resource.startswith("limits.") else ("requests", "limits")
    return any(dig(holder, "resources", section, resource.rpartition(".")[2]) is not None for section in sections)


def _lacks(demand: Demand, resource: str) -> bool:
    """A quota on CPU or memory refuses a container that does not set it, unless a LimitRange does."""
    if resource.rpartition(".")[2] not in ("cpu", "memory") or _sets(demand.spec, resource):
        return False
    return not all(_sets(container, resource) for container in _containers(demand.spec))


def _only_limits(holder: Json) -> Json:
    return {**holder, "resources": {"limits": dig(holder, "resources", "limits")}}


def _charge(demand: Demand, resource: str) -> float:
    if resource in _POD_COUNTS:
        return demand.count
    amounts = demand.requests
    if resource.startswith("limits."):
        spec = _only_limits(demand.spec)
        for key in ("containers", "initContainers"):
            spec[key] = [_only_limits(container) for container in spec.get(key) or ()]
        amounts = pod_requests(msgspec.convert(spec, ResourceSpec))
        if dig(spec, "resources", "limits", resource.removeprefix("limits.")):
            amounts = pod_requests(msgspec.convert({**spec, "containers": [], "initContainers": []}, ResourceSpec))
    return demand.count * amounts.get(resource.removeprefix("requests.").removeprefix("limits."), 0)


def _crosses_namespaces(spec: Json) -> bool:
    terms = [
        term.get("podAffinityTerm", term)
        for kind in ("podAffinity", "podAntiAffinity")
        for strength in ("required", "preferred")
        for term in dig(spec, "affinity", kind, f"{strength}DuringSchedulingIgnoredDuringExecution", default=())
    ]
    return any(term.get("namespaces") or term.get("namespaceSelector") is not None for term in terms)


def _in_scope(scope: _Scope, spec: Json) -> bool | None:
    """Return None where it depends on the cluster's default PriorityClass."""
    match scope.scope_name:
        case "Terminating" | "NotTerminating":
            return (spec.get("activeDeadlineSeconds") is not None) == (scope.scope_name == "Terminating")
        case "BestEffort" | "NotBestEffort":
            burstable = any(_sets(holder, name) for holder in (spec, *_containers(spec)) for name in ("cpu", "memory"))
            return burstable == (scope.scope_name == "NotBestEffort")
        case "CrossNamespacePodAffinity":
            return _crosses_namespaces(spec)
        case "PriorityClass":
            if not (name := spec.get("priorityClassName")):
                return None
            listed = name in scope.values
            return {"In": listed, "NotIn": not listed, "Exists": True}.get(scope.operator, False)
    return False


def _applies(quota: QuotaObject, demand: Demand) -> bool | None:
    scopes = (*map(_Scope, quota.spec.scopes), *quota.spec.scope_selector.match_expressions)
    verdicts = [_in_scope(scope, demand.spec) for scope in scopes]
    return False if False in verdicts else None if None in verdicts else True


def check_quotas(quotas: Sequence[QuotaObject], demands: Sequence[Demand]) -> Admission:
    """Return the limits that apply and those that would be exceeded. Pods that exist have been charged already."""
    templates = [demand for demand in demands if demand.is_template]
    limits, unchecked = [], []
    exceeded: list[tuple[Quota, float]] = []
    for quota in quotas:
        name = quota.metadata.name
        certain = [demand for demand in templates if _applies(quota, demand)]
        possible = [demand for demand in templates if _applies(quota, demand) is not False]
        if templates and not possible:
            continue
        for resource, hard in (quota.status.hard or quota.spec.hard).items():
            if not _limits_pods(resource):
                continue
            if resource not in quota.status.used:
                unchecked.append(f"the use of quota {name} has not been counted yet")
                continue
            used = parse_quantity(quota.status.used[resource])
            limit = Quota(kind="ResourceQuota", name=name, resource=resource, used=used, limit=parse_quantity(hard))
            limits.append(limit)
            if exceeds(limit, needed := sum(_charge(demand, resource) for demand in certain)):
                exceeded.append((limit, needed))
            elif exceeds(limit, sum(_charge(demand, resource) for demand in possible)):
                unchecked.append(f"quota {name} has no room, and may apply through the default PriorityClass")
            elif any(_lacks(demand, resource) for demand in certain):
                unchecked.append(f"quota {name} refuses pods without {resource}, unless a LimitRange sets it")
            elif resource.endswith(_DEVICE_CLASS) and any(demand.spec.get("resourceClaims") for demand in possible):
                unchecked.append(f"quota {name} limits DRA devices, which are not counted")
    obstacle = _obstacle(quotas[0].metadata.namespace, exceeded) if exceeded else None
    return Admission(quotas=tuple(limits), obstacle=obstacle, unchecked=tuple(dict.fromkeys(unchecked)))


def _obstacle(namespace: str, exceeded: list[tuple[Quota, float]]) -> Explanation:
    # Extended resources come first, since GPUs are what the user asks about.
    (quota, needed), *others = sorted(exceeded, key=lambda entry: not entry[0].resource.count("/"))
    never = " That is more than the whole quota." if needed > quota.limit else ""
    return Explanation(
        cause=Cause.QUOTA,
        summary=f"Held back by quota {quota.name}: {shortfall(quota, needed)}.{never}",
        evidence=tuple(Evidence(source="quota", text=f"{rest.name}: {shortfall(rest, more)}") for rest, more in others),
        next_steps=(
            shlex.join(["kubectl", "describe", "resourcequota", "-n", namespace, quota.name]),
            shlex.join(["kubectl", "gputop", "idle", "-n", namespace]),
        ),
    )
