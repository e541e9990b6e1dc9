"""Reads ResourceQuotas, and the objects of Kueue, Volcano and KAI."""

import math

from kubectl_gputop.discovery.api_types import ApiStruct, Condition, Json, ObjectMeta, Unstructured, dig, seconds
from kubectl_gputop.discovery.resources import parse_amounts, parse_quantity
from kubectl_gputop.model import queues
from kubectl_gputop.model.selectors import Requirement


class _WorkloadSpec(ApiStruct, frozen=True):
    queue_name: str | None = None
    active: bool = True


class _AdmissionCheck(ApiStruct, frozen=True):
    name: str = ""
    state: str = ""
    message: str = ""


class _WorkloadStatus(ApiStruct, frozen=True):
    conditions: tuple[Condition, ...] = ()
    admission_checks: tuple[_AdmissionCheck, ...] = ()


class QueueObject(ApiStruct, frozen=True):
    """A Kueue Workload as the API server sends it."""

    metadata: ObjectMeta
    spec: _WorkloadSpec = _WorkloadSpec()
    status: _WorkloadStatus = _WorkloadStatus()


def read_queue_entry(workload: QueueObject) -> queues.QueueEntry:
    meta = workload.metadata
    conditions = {condition.type: condition for condition in workload.status.conditions}
    true_conditions = {name: condition for name, condition in conditions.items() if condition.status == "True"}
    quota, eviction = conditions.get("QuotaReserved", Condition()), true_conditions.get("Evicted")
    job_uid = (meta.labels or {}).get("kueue.x-k8s.io/job-uid")
    return queues.QueueEntry(
        uid=meta.uid,
        name=meta.name,
        job_uids=tuple(filter(None, [job_uid, *(owner.uid for owner in meta.owner_references)])),
        queue=workload.spec.queue_name,
        active=workload.spec.active,
        has_quota=quota.status == "True",
        waiting=not true_conditions.keys() & {"Admitted", "Finished"},
        reason=_waiting_reason(workload, quota, eviction),
        since=seconds(quota.last_transition_time or meta.creation_timestamp),
        eviction=eviction.as_stop_reason(meta) if eviction else None,
    )


def _waiting_reason(workload: QueueObject, quota: Condition, eviction: Condition | None) -> str:
    if not workload.spec.active:
        return "deactivated"
    check = next((check for check in workload.status.admission_checks if check.state != "Ready"), None)
    if quota.status == "True" and check:
        return f"admission check {check.name} is {check.state}: {check.message}".rstrip(": ")
    if quota.status == "False" and (refusal := quota.message or quota.reason):
        return refusal
    return (eviction.message or "evicted") if eviction else "not admitted yet"


def read_resource_quota(quota: Unstructured) -> queues.ResourceQuota:
    expressions = dig(quota.spec, "scopeSelector", "matchExpressions", default=())
    return queues.ResourceQuota(
        name=quota.metadata.name,
        hard=parse_amounts(dig(quota.status, "hard") or quota.spec.get("hard")),
        used=parse_amounts(dig(quota.status, "used")),
        scopes=(
            *(Requirement(name, "Exists") for name in quota.spec.get("scopes") or ()),
            *(
                Requirement(term["scopeName"], term["operator"], tuple(term.get("values") or ()))
                for term in expressions
            ),
        ),
    )


def read_local_queue(queue: Unstructured) -> queues.LocalQueue:
    return queues.LocalQueue(
        name=queue.metadata.name,
        cluster_queue=queue.spec.get("clusterQueue"),
        stopped=_stopped(queue),
        reserved=_reserved(queue),
    )


def read_cluster_queue(queue: Unstructured) -> queues.ClusterQueue:
    cohort, reserved = queue.spec.get("cohortName") or queue.spec.get("cohort"), _reserved(queue)
    groups = [group["flavors"] for group in queue.spec.get("resourceGroups") or ()]

    def allowance(flavor: Json, resource: Json) -> queues.Allowance:
        borrowing, lending = (resource.get(key) for key in ("borrowingLimit", "lendingLimit"))
        return queues.Allowance(
            nominal=parse_quantity(resource["nominalQuota"]),
            used=reserved.get((flavor["name"], resource["name"]), 0),
            borrowing_limit=_limit(borrowing) if cohort else 0,
            lending_limit=_limit(lending),
        )

    return queues.ClusterQueue(
        name=queue.metadata.name,
        cohort=cohort,
        stopped=_stopped(queue),
        resource_groups=tuple(
            {flavor["name"]: tuple(resource["name"] for resource in flavor["resources"]) for flavor in flavors}
            for flavors in groups
        ),
        allowances={
            (flavor["name"], resource["name"]): allowance(flavor, resource)
            for flavors in groups
            for flavor in flavors
            for resource in flavor["resources"]
        },
        preempts=dig(queue.spec, "preemption", "withinClusterQueue", default="Never") != "Never",
        is_strict_fifo=queue.spec.get("queueingStrategy") == "StrictFIFO",
        pending=dig(queue.status, "pendingWorkloads", default=0),
    )


def _limit(quantity: str | float | None) -> float:
    return math.inf if quantity is None else parse_quantity(quantity)


def _reserved(queue: Unstructured) -> dict[queues.FlavorResource, float]:
    flavors = (dig(queue.status, key) for key in ("flavorsReservation", "flavorsUsage", "flavorUsage"))
    return {
        (flavor["name"], resource["name"]): parse_quantity(resource.get("total", 0))
        for flavor in next(filter(None, flavors), ())
        for resource in flavor.get("resources") or ()
    }


def _stopped(queue: Unstructured) -> str | None:
    if (policy := dig(queue.spec, "stopPolicy", default="None")) != "None":
        return f"is stopped ({policy})"
    for condition in dig(queue.status, "conditions", default=()):
        if (condition.get("type"), condition.get("status")) == ("Active", "False"):
            return f"is not active: {dig(condition, 'message', default='').rstrip('.')}"
    return None


def read_flavor(flavor: Unstructured) -> queues.Flavor:
    spec = flavor.spec
    return queues.Flavor(adds_node_labels=bool(spec.get("nodeLabels")), adds_tolerations=bool(spec.get("tolerations")))


def read_volcano_queue(queue: Unstructured) -> queues.VolcanoQueue:
    return queues.VolcanoQueue(
        name=queue.metadata.name,
        state=dig(queue.status, "state", default="Open"),
        capability=parse_amounts(queue.spec.get("capability")),
        deserved=parse_amounts(queue.spec.get("deserved")),
        allocated=parse_amounts(dig(queue.status, "allocated")),
    )


def read_pod_group(group: Unstructured) -> queues.PodGroup:
    of_volcano = [
        condition
        for condition in dig(group.status, "conditions", default=())
        if (condition.get("type"), condition.get("status")) == ("Unschedulable", "True") and "message" in condition
    ]
    conditions = dig(group.status, "schedulingConditions", default=())
    of_kai = [reason for condition in conditions for reason in condition.get("reasons") or ()]
    return queues.PodGroup(
        uid=group.metadata.uid,
        name=group.metadata.name,
        owner_uids=tuple(owner.uid for owner in group.metadata.owner_references),
        queue=group.spec.get("queue"),
        phase=dig(group.status, "phase", default="Pending"),
        refusals=tuple((str(entry.get("reason")), str(entry.get("message") or "")) for entry in of_volcano + of_kai),
    )
