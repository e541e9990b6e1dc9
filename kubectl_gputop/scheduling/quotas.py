"""Works out what the API server's quota admission would say to new pods."""

from collections.abc import Sequence

from kubectl_gputop.model.demands import Demand
from kubectl_gputop.model.explanations import Cause, Evidence, Explanation, kubectl
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.pods import PodSet
from kubectl_gputop.model.queues import ResourceQuota
from kubectl_gputop.model.scheduling import Admission, Quota

_COMPUTE = ("cpu", "memory", "ephemeral-storage")
_POD_COUNTS = ("pods", "count/pods")
_DEVICE_CLASS = ".deviceclass.resource.k8s.io/devices"


def charge(gang: Sequence[PodSet], resource: str) -> float:
    """Return how much the gang adds to a resource of a quota or a queue."""

    def of_pod(demand: Demand) -> float:
        if resource.startswith("limits."):
            return demand.limits.get(resource.removeprefix("limits."), 0)
        return 1 if resource in _POD_COUNTS else demand.requests.get(resource.removeprefix("requests."), 0)

    return sum(pods.count * of_pod(pods.demand) for pods in gang)


def ask_quotas(lookups: Lookups, namespace: str, gang: Sequence[PodSet]) -> Admission:
    """Return the limits that apply and those that would be exceeded. Pods that exist have been charged already."""
    if (quotas := lookups.resource_quotas(namespace)) is None:
        return Admission(unchecked=("the namespace's ResourceQuotas could not be read",))
    templates = [pods for pods in gang if pods.demand.is_template]
    limits: list[Quota] = []
    exceeded: list[tuple[Quota, float]] = []
    unchecked: list[str] = []
    for quota in quotas:
        certain = [pods for pods in templates if _applies(quota, pods.demand)]
        possible = [pods for pods in templates if _applies(quota, pods.demand) is not False]
        if templates and not possible:
            continue
        if any(map(_limits_pods, quota.hard.keys() - quota.used.keys())):
            unchecked.append(f"the use of quota {quota.name} has not been counted yet")
        for limit in _counted_limits(quota):
            limits.append(limit)
            if limit.is_exceeded_by(needed := charge(certain, limit.resource)):
                exceeded.append((limit, needed))
            elif clause := _unchecked(limit, certain, possible):
                unchecked.append(clause)
    obstacle = _obstacle(namespace, exceeded) if exceeded else None
    return Admission(quotas=tuple(limits), obstacle=obstacle, unchecked=tuple(dict.fromkeys(unchecked)))


def _limits_pods(resource: str) -> bool:
    """Tell whether pods are charged for it. An extended resource is enforced only as `requests.NAME`."""
    prefix, _, name = resource.partition(".")
    if prefix == "requests":
        return name != "storage"
    bare = resource in (*_POD_COUNTS, *_COMPUTE) or resource.startswith("hugepages-")
    return bare or (prefix == "limits" and name in _COMPUTE) or resource.endswith(_DEVICE_CLASS)


def _counted_limits(quota: ResourceQuota) -> list[Quota]:
    return [
        Quota(kind="ResourceQuota", name=quota.name, resource=resource, used=quota.used[resource], limit=hard)
        for resource, hard in quota.hard.items()
        if _limits_pods(resource) and resource in quota.used
    ]


def _applies(quota: ResourceQuota, demand: Demand) -> bool | None:
    """Tell whether a pod is in all of the quota's scopes, or return None if the default PriorityClass decides."""
    by_priority = [scope for scope in quota.scopes if scope.key == "PriorityClass"]
    if any(scope.key not in demand.quota_scopes for scope in quota.scopes if scope not in by_priority):
        return False
    if by_priority and not demand.priority_class:
        return None
    return all(scope.holds(demand.priority_class) for scope in by_priority)


def _unchecked(limit: Quota, certain: Sequence[PodSet], possible: Sequence[PodSet]) -> str | None:
    name, resource = limit.name, limit.resource
    if limit.is_exceeded_by(charge(possible, resource)):
        return f"quota {name} has no room, and may apply through the default PriorityClass"
    if any({resource, f"requests.{resource}"} & pods.demand.unset for pods in certain):
        return f"quota {name} refuses pods without {resource}, unless a LimitRange sets it"
    if resource.endswith(_DEVICE_CLASS) and any(pods.gpu_request.claims for pods in possible):
        return f"quota {name} limits DRA devices, which are not counted"
    return None


def _obstacle(namespace: str, exceeded: list[tuple[Quota, float]]) -> Explanation:
    # Extended resources come first, since GPUs are what the user asks about.
    (quota, needed), *others = sorted(exceeded, key=lambda entry: "/" not in entry[0].resource)
    never = " That is more than the whole quota." if needed > quota.limit else ""
    return Explanation(
        cause=Cause.QUOTA,
        summary=f"Held back by quota {quota.name}: {quota.shortfall(needed)}.{never}",
        evidence=tuple(Evidence(source="quota", text=f"{rest.name}: {rest.shortfall(more)}") for rest, more in others),
        next_steps=(
            kubectl("describe", "resourcequota", "-n", namespace, quota.name),
            kubectl("gputop", "idle", "-n", namespace),
        ),
    )
