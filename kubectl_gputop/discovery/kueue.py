"""Reads Kueue's objects, in the versions v1beta1 and v1beta2."""

import math
from collections import Counter
from datetime import datetime

import msgspec

from kubectl_gputop.discovery.api_types import (
    ApiStruct,
    Condition,
    Json,
    ObjectMeta,
    Quantities,
    SelectorTerm,
    Unstructured,
    dig,
    seconds,
)
from kubectl_gputop.discovery.resources import parse_quantity
from kubectl_gputop.model import queues
from kubectl_gputop.model.control_plane_messages import says_never_admitted
from kubectl_gputop.model.demands import Taint, Toleration

# The last two only order the jobs that compete for the same room.
_MODELLED_FIELDS = {
    *("cohort", "cohortName", "resourceGroups", "namespaceSelector", "queueingStrategy", "stopPolicy", "preemption"),
    *("flavorFungibility", "admissionChecks", "admissionChecksStrategy", "fairSharing", "admissionScope"),
}


class _PodSet(ApiStruct, frozen=True):
    min_count: int | None = None


class _WorkloadSpec(ApiStruct, frozen=True):
    queue_name: str | None = None
    active: bool = True
    priority: int | None = None
    pod_sets: tuple[_PodSet, ...] = ()


class _AdmissionCheck(ApiStruct, frozen=True):
    name: str = ""
    state: str = ""
    message: str = ""


class _Assignment(ApiStruct, frozen=True):
    flavors: dict[str, str] = {}
    resource_usage: Quantities = {}


class _Admission(ApiStruct, frozen=True):
    cluster_queue: str | None = None
    pod_set_assignments: tuple[_Assignment, ...] = ()


class _RequeueState(ApiStruct, frozen=True):
    requeue_at: datetime | None = None


class _WorkloadStatus(ApiStruct, frozen=True):
    conditions: tuple[Condition, ...] = ()
    admission: _Admission = _Admission()
    admission_checks: tuple[_AdmissionCheck, ...] = ()
    requeue_state: _RequeueState = _RequeueState()


class QueueObject(ApiStruct, frozen=True):
    """A Kueue Workload as the API server sends it."""

    metadata: ObjectMeta
    spec: _WorkloadSpec = _WorkloadSpec()
    status: _WorkloadStatus = _WorkloadStatus()


def read_queue_entry(workload: QueueObject) -> queues.QueueEntry:
    meta, spec, status = workload.metadata, workload.spec, workload.status
    conditions = {condition.type: condition for condition in status.conditions}
    true_conditions = {name: condition for name, condition in conditions.items() if condition.status == "True"}
    quota, eviction = conditions.get("QuotaReserved", Condition()), true_conditions.get("Evicted")
    job_uid, owner = (meta.labels or {}).get("kueue.x-k8s.io/job-uid"), meta.controller()
    waiting = not true_conditions.keys() & {"Admitted", "Finished"}
    verdict = _verdict(workload, quota, eviction) if waiting else None
    may_shrink = any(pod_set.min_count for pod_set in spec.pod_sets)
    return queues.QueueEntry(
        uid=meta.uid,
        namespace=meta.namespace,
        name=meta.name,
        job_name=owner.name if owner else meta.name,
        job_uids=tuple(filter(None, [job_uid, *(owner.uid for owner in meta.owner_references)])),
        queue=spec.queue_name,
        priority=spec.priority or 0,
        created_at=seconds(meta.creation_timestamp) or 0,
        active=spec.active,
        has_quota=quota.status == "True",
        waiting=waiting,
        verdict=verdict,
        is_hopeless=bool(verdict and says_never_admitted(verdict, may_shrink)),
        since=seconds(quota.last_transition_time or meta.creation_timestamp),
        eviction=eviction.as_stop_reason(meta) if eviction else None,
        requeue_at=seconds(status.requeue_state.requeue_at),
        cluster_queue=status.admission.cluster_queue,
        usage={} if "Finished" in true_conditions else _usage(status.admission),
    )


def _verdict(workload: QueueObject, quota: Condition, eviction: Condition | None) -> str | None:
    if not workload.spec.active:
        _, due_to, cause = (eviction.message or "" if eviction else "").partition(" due to ")
        return f"deactivated{due_to}{cause}"
    check = next((check for check in workload.status.admission_checks if check.state != "Ready"), None)
    if quota.status == "True" and check:
        return f"admission check {check.name} is {check.state}: {check.message}".rstrip(": ")
    if quota.status == "False" and (refusal := quota.message or quota.reason):
        return refusal
    return (eviction.message or "evicted") if eviction else None


def _usage(admission: _Admission) -> dict[queues.FlavorResource, float]:
    usage: Counter[queues.FlavorResource] = Counter()
    for assignment in admission.pod_set_assignments:
        quantities = assignment.resource_usage
        usage.update(
            {(flavor, name): parse_quantity(quantities.get(name, 0)) for name, flavor in assignment.flavors.items()}
        )
    return dict(usage)


def read_local_queue(queue: Unstructured) -> queues.LocalQueue:
    return queues.LocalQueue(
        name=queue.metadata.name,
        cluster_queue=queue.spec.get("clusterQueue"),
        stopped=_stopped(queue),
        reserved=_reserved(queue),
    )


def read_cohort(cohort: Unstructured) -> queues.Cohort:
    parent = cohort.spec.get("parentName") or cohort.spec.get("parent")
    return queues.Cohort(name=cohort.metadata.name, parent=parent, allowances=_allowances(cohort.spec))


def read_cluster_queue(queue: Unstructured) -> queues.ClusterQueue:
    spec = queue.spec
    selector = msgspec.convert(spec.get("namespaceSelector"), SelectorTerm | None)
    strategies = dig(spec, "admissionChecksStrategy", "admissionChecks", default=())
    return queues.ClusterQueue(
        name=queue.metadata.name,
        parent=spec.get("cohortName") or spec.get("cohort"),
        allowances=_allowances(spec),
        stopped=_stopped(queue),
        namespace_selector=None if selector is None else selector.of_labels(),
        resource_groups=tuple(
            queues.ResourceGroup(
                resources=tuple(resource["name"] for resource in group["flavors"][0]["resources"]),
                flavors=tuple(flavor["name"] for flavor in group["flavors"]),
            )
            for group in spec.get("resourceGroups") or ()
        ),
        reserved=_reserved(queue),
        admission_checks=dict.fromkeys(spec.get("admissionChecks") or (), ())
        | {check["name"]: tuple(check.get("onFlavors") or ()) for check in strategies},
        preempts_own=dig(spec, "preemption", "withinClusterQueue", default="Never"),
        reclaims=dig(spec, "preemption", "reclaimWithinCohort", default="Never"),
        preempts_to_borrow=dig(spec, "preemption", "borrowWithinCohort", "policy", default="Never") != "Never",
        shares_fairly=dig(queue.status, "fairSharing") is not None,
        avoids_borrowing=dig(spec, "flavorFungibility", "whenCanBorrow") == "TryNextFlavor",
        avoids_preemption=dig(spec, "flavorFungibility", "whenCanPreempt") in (None, "TryNextFlavor"),
        is_strict_fifo=spec.get("queueingStrategy") == "StrictFIFO",
        pending=dig(queue.status, "pendingWorkloads", default=0),
        unmodelled=tuple(sorted(spec.keys() - _MODELLED_FIELDS)),
    )


def _allowances(spec: Json) -> dict[queues.FlavorResource, queues.Allowance]:
    return {
        (flavor["name"], resource["name"]): queues.Allowance(
            nominal=parse_quantity(resource["nominalQuota"]),
            borrowing_limit=_limit(resource.get("borrowingLimit")),
            lending_limit=_limit(resource.get("lendingLimit")),
        )
        for group in spec.get("resourceGroups") or ()
        for flavor in group["flavors"]
        for resource in flavor["resources"]
    }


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
    return queues.Flavor(
        name=flavor.metadata.name,
        node_labels=msgspec.convert(flavor.spec.get("nodeLabels") or {}, dict[str, str]),
        node_taints=msgspec.convert(flavor.spec.get("nodeTaints") or (), tuple[Taint, ...]),
        tolerations=msgspec.convert(flavor.spec.get("tolerations") or (), tuple[Toleration, ...]),
        topology=flavor.spec.get("topologyName"),
    )


def read_topology(topology: Unstructured) -> tuple[str, list[str]]:
    return topology.metadata.name, [str(level["nodeLabel"]) for level in topology.spec["levels"]]
