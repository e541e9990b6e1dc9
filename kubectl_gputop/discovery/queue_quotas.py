"""Works out whether a queue of Kueue or Volcano has room for new pods."""

import shlex
from collections.abc import Sequence

from msgspec import Struct

from kubectl_gputop.discovery.api_types import Unstructured, dig
from kubectl_gputop.discovery.headroom import exceeds, shortfall
from kubectl_gputop.discovery.resources import parse_quantity
from kubectl_gputop.model.explanations import Cause, Explanation
from kubectl_gputop.model.scheduling import Admission, Demand, Quota
from kubectl_gputop.model.units import number, pluralize

KUEUE = "kueue.x-k8s.io"
VOLCANO = "scheduling.volcano.sh"
_Key = tuple[str, str]
"""A flavor and a resource."""


class _Allowance(Struct, frozen=True, kw_only=True):
    nominal: float
    used: float
    borrowing_limit: float
    lending_limit: float


def _cohort(queue: Unstructured) -> str | None:
    return queue.spec.get("cohortName") or queue.spec.get("cohort")


def _reserved(queue: Unstructured) -> dict[_Key, float]:
    flavors = (dig(queue.status, key) for key in ("flavorsReservation", "flavorsUsage", "flavorUsage"))
    return {
        (flavor["name"], resource["name"]): parse_quantity(resource.get("total", 0))
        for flavor in next(filter(None, flavors), ())
        for resource in flavor.get("resources") or ()
    }


def _allowances(queue: Unstructured) -> dict[_Key, _Allowance]:
    reserved = _reserved(queue)
    return {
        (flavor["name"], resource["name"]): _Allowance(
            nominal=parse_quantity(resource["nominalQuota"]),
            used=reserved.get((flavor["name"], resource["name"]), 0),
            borrowing_limit=_cap(resource.get("borrowingLimit")) if _cohort(queue) else 0,
            lending_limit=_cap(resource.get("lendingLimit")),
        )
        for group in queue.spec.get("resourceGroups") or ()
        for flavor in group["flavors"]
        for resource in flavor["resources"]
    }


def _cap(quantity: str | float | None) -> float:
    return float("inf") if quantity is None else parse_quantity(quantity)


def _charge(demand: Demand, resource: str) -> float:
    return demand.count * (1 if resource == "pods" else demand.requests.get(resource, 0))


def queued(summary: str, *describe: str) -> Explanation:
    """`describe` holds the arguments of the `kubectl describe` that tells more."""
    return Explanation(
        cause=Cause.QUEUED, summary=summary, next_steps=(shlex.join(["kubectl", "describe", *describe]),)
    )


def _stopped(kind: str, queue: Unstructured) -> str | None:
    if (policy := dig(queue.spec, "stopPolicy", default="None")) != "None":
        return f"{kind} {queue.metadata.name} is stopped ({policy})."
    for condition in dig(queue.status, "conditions", default=()):
        if (condition.get("type"), condition.get("status")) == ("Active", "False"):
            return f"{kind} {queue.metadata.name} is not active: {dig(condition, 'message', default='').rstrip('.')}."
    return None


def check_local_queue(
    local: Unstructured, cluster_queues: Sequence[Unstructured] | None, demands: Sequence[Demand]
) -> Admission:
    """A LocalQueue's limits are those of its ClusterQueue. `cluster_queues` is None if they could not be listed."""
    name, parent = local.metadata.name, local.spec.get("clusterQueue")
    describe = (f"localqueues.{KUEUE}", "-n", local.metadata.namespace, name)
    cluster = next((queue for queue in cluster_queues or () if queue.metadata.name == parent), None)
    problem = (cluster and _stopped("ClusterQueue", cluster)) or _stopped("LocalQueue", local)
    if cluster is None:
        if cluster_queues is not None:
            problem = f"LocalQueue {name} points to ClusterQueue {parent}, which does not exist."
        if problem:
            return Admission(obstacle=queued(problem, *describe))
        held = ", ".join(f"{number(used)} {key[1]}" for key, used in _reserved(local).items() if "/" in key[1])
        holds = f" (it holds {held})" if held else ""
        return Admission(
            unchecked=(f"the limits of queue {name}{holds} are in ClusterQueue {parent}, unreadable here",)
        )
    allowances = _allowances(cluster)
    has_flavors = len({resource for _, resource in allowances}) < len(allowances)
    quotas = {
        key: Quota(
            kind="LocalQueue",
            name=f"{name}/{key[0]}" if has_flavors else name,
            resource=key[1],
            used=allowance.used,
            limit=allowance.nominal,
        )
        for key, allowance in allowances.items()
    }
    unchecked: list[str] = []
    if not problem and demands:
        problem, unchecked = _assign_flavors(cluster, cluster_queues or (), quotas, demands)
    obstacle = queued(problem, *describe) if problem else None
    return Admission(quotas=tuple(quotas.values()), obstacle=obstacle, unchecked=tuple(dict.fromkeys(unchecked)))


def _cohort_spare(cluster: Unstructured, cluster_queues: Sequence[Unstructured], key: _Key) -> float:
    """What the other queues of the cohort can lend. It is negative if they have borrowed from this one."""
    peers = (queue for queue in cluster_queues if queue is not cluster and _cohort(queue) == _cohort(cluster))
    allowances = filter(None, (_allowances(peer).get(key) for peer in peers)) if _cohort(cluster) else ()
    return sum(min(allowance.nominal - allowance.used, allowance.lending_limit) for allowance in allowances)


def _assign_flavors(
    cluster: Unstructured, cluster_queues: Sequence[Unstructured], quotas: dict[_Key, Quota], demands: Sequence[Demand]
) -> tuple[str | None, list[str]]:
    """Give each demand the first flavor with room, as Kueue does. Return the obstacle and the doubts."""
    name, allowances = cluster.metadata.name, _allowances(cluster)
    assigned = dict.fromkeys(allowances, 0.0)
    covered = {resource for _, resource in allowances}
    requested = {resource for demand in demands for resource, amount in demand.requests.items() if amount}
    doubts = [f"ClusterQueue {name} has no quota for {resource}" for resource in sorted(requested - covered)]
    for group in cluster.spec.get("resourceGroups") or ():
        for demand in demands:
            fitting, shortfalls = [], []
            for flavor in group["flavors"]:
                keys = [(flavor["name"], resource["name"]) for resource in flavor["resources"]]
                needs = {key: assigned[key] + charge for key in keys if (charge := _charge(demand, key[1]))}
                over = [key for key in needs if exceeds(quotas[key], needs[key] - allowances[key].borrowing_limit)]
                if over:
                    key = max(over, key=lambda key: "/" in key[1])
                    borrowable = allowances[key].borrowing_limit
                    borrowing = f", and it may borrow only {number(borrowable)}" if borrowable else ""
                    shortfalls.append(f"flavor {key[0]} has {shortfall(quotas[key], needs[key])}{borrowing}")
                else:
                    fitting.append(needs)
            if not fitting:
                problem = f"ClusterQueue {name} has no room: {'; '.join(shortfalls)}"
                if dig(cluster.spec, "preemption", "withinClusterQueue", default="Never") != "Never":
                    return None, [*doubts, f"{problem}, unless it preempts other jobs"]
                return f"{problem}.", doubts
            if shortfalls:
                doubts.append(f"only some flavors of ClusterQueue {name} have room, and they may not suit the pods")
            for key, needed in fitting[0].items():
                assigned[key] = needed
                spare = _cohort_spare(cluster, cluster_queues, key)
                if round(quotas[key].used + needed - quotas[key].limit - spare, 6) > 0:
                    doubts.append(f"the queues of cohort {_cohort(cluster)} have too little {key[1]} to spare")
    pending = dig(cluster.status, "pendingWorkloads", default=0)
    if pending and cluster.spec.get("queueingStrategy") == "StrictFIFO":
        doubts.append(f"ClusterQueue {name} admits in strict order, and has {pluralize(pending, 'job')} waiting")
    return None, doubts


def check_volcano_queue(queue: Unstructured, demands: Sequence[Demand]) -> Admission:
    name = queue.metadata.name

    def limits(section: str) -> list[tuple[Quota, float]]:
        return [
            (
                Quota(
                    kind="Queue",
                    name=name,
                    resource=resource,
                    used=parse_quantity(dig(queue.status, "allocated", resource, default=0)),
                    limit=parse_quantity(limit),
                ),
                sum(_charge(demand, resource) for demand in demands),
            )
            for resource, limit in dig(queue.spec, section, default={}).items()
        ]

    problems = [f"Queue {name} has {shortfall(*limit)}." for limit in limits("capability") if exceeds(*limit)]
    if (state := dig(queue.status, "state", default="Open")) != "Open":
        problems.insert(0, f"Queue {name} is {state}.")
    borrows = any(exceeds(*limit) for limit in limits("deserved"))
    return Admission(
        quotas=tuple(quota for quota, _ in limits("capability")),
        obstacle=queued(problems[0], f"queues.{VOLCANO}", name) if problems else None,
        unchecked=(f"queue {name} would have to borrow from other queues",) if borrows else (),
    )
