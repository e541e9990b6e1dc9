"""Finds out whether Kueue, Volcano or KAI holds a job in a queue."""

import shlex
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from kubectl_gputop.collect.lookups import Lookups
from kubectl_gputop.commands.admission import KAI, ask_queue, list_kind
from kubectl_gputop.discovery.api_types import ApiStruct, ObjectMeta, Unstructured, dig
from kubectl_gputop.discovery.queue_quotas import KUEUE, VOLCANO, queued
from kubectl_gputop.discovery.queues import KUEUE_LABEL, QueueObject, read_queue_entry
from kubectl_gputop.http.transport import DECODE_ERRORS, unexpected_reply
from kubectl_gputop.kube.api_discovery import Resource, segment
from kubectl_gputop.model.explanations import Cause, Evidence, Explanation
from kubectl_gputop.model.jobs import GroupKind, Job, Status
from kubectl_gputop.model.scheduling import Admission, Demand

_VISIBLE_QUEUES = GroupKind(f"visibility.{KUEUE}", "LocalQueue", "localqueues")
_GROUP_ANNOTATIONS = ("scheduling.k8s.io/group-name", "pod-group-name")
_KAI_QUEUE_REASONS = ("OverLimit", "NonPreemptibleOverQuota", "QueueDoesNotExist")


class _PendingWorkload(ApiStruct, frozen=True):
    metadata: ObjectMeta
    position_in_cluster_queue: int = 0


class _PendingWorkloads(ApiStruct, frozen=True):
    items: tuple[_PendingWorkload, ...] | None = None


def ask_queues(lookups: Lookups, job: Job, demands: Sequence[Demand]) -> Admission:
    """The queueing system's own verdict decides. The queue's headroom only adds the numbers."""
    if obstacle := _kueue_wait(lookups, job, demands):
        return Admission(obstacle=obstacle)
    schedulers = {demand.spec.get("schedulerName") or "default-scheduler" for demand in demands}
    if job.status is Status.SUSPENDED or (schedulers <= {"default-scheduler"} and job.kind.group != "batch.volcano.sh"):
        return Admission()
    unchecked = []
    for api_group, explain in ((VOLCANO, _volcano_wait), (KAI, _kai_wait)):
        groups = list_kind(lookups, (api_group, "PodGroup"), job.namespace)
        if groups is None:
            unchecked.append(f"its PodGroup in {api_group} could not be read")
        for group in groups or ():
            if _is_group_of(group, job, demands) and (obstacle := explain(lookups, group, demands)):
                return Admission(obstacle=obstacle)
    return Admission(unchecked=tuple(unchecked))


def _kueue_wait(lookups: Lookups, job: Job, demands: Sequence[Demand]) -> Explanation | None:
    pods = [instance.pod for instance in job.instances]
    is_labelled = KUEUE_LABEL in job.labels or any(KUEUE_LABEL in pod.labels for pod in pods)
    if not (is_labelled or job.queued) or not (resource := lookups.resource_of((KUEUE, "Workload"))):
        return None
    workloads = lookups.objects(resource, job.namespace, QueueObject, lambda workload: workload)
    uids = {job.uid, *(pod.uid for pod in pods), *(pod.owner.uid for pod in pods if pod.owner)}
    owned = [workload for workload in workloads or () if uids.intersection(read_queue_entry(workload).job_uids)]
    workload = next((workload for workload in owned if read_queue_entry(workload).waiting), None)
    if workload is None:
        # Kueue holds a job by suspending it or by gating its pods.
        if owned or not is_labelled or not (job.queued or job.status is Status.SUSPENDED):
            return None
        missing = "Its Workload could not be read" if workloads is None else "It has no Workload yet"
        summary = f"Held for Kueue's queue {job.queue}. {missing}."
        held = queued(summary, f"localqueues.{KUEUE}", "-n", job.namespace, job.queue or "")
        return _with_headroom(held, ask_queue(lookups, job.namespace, demands, job.queue))
    name, entry = workload.metadata.name, read_queue_entry(workload)
    target = (f"workloads.{KUEUE}", "-n", job.namespace, name)
    if not workload.spec.active:
        activate = shlex.join(["kubectl", "patch", *target, "--type=merge", "-p", '{"spec":{"active":true}}'])
        summary = f"Its Workload {name} is deactivated, so Kueue will not admit it."
        return Explanation(cause=Cause.SUSPENDED, summary=summary, next_steps=(activate,))
    evidence = (Evidence(source="queue", text=entry.reason or "", time=entry.since),)
    if any((state.type, state.status) == ("QuotaReserved", "True") for state in workload.status.conditions):
        summary = f"Kueue's queue {entry.queue} has reserved its quota, but has not admitted it."
        return replace(queued(summary, *target), evidence=evidence)
    position = _position(lookups, resource.version, job.namespace, entry.queue or "", name)
    where = "" if position is None else f", at position {position} of its ClusterQueue"
    explanation = replace(queued(f"In Kueue's queue {entry.queue}{where}.", *target), evidence=evidence)
    return _with_headroom(explanation, ask_queue(lookups, job.namespace, demands, entry.queue))


def _position(lookups: Lookups, version: str, namespace: str, queue: str, workload: str) -> int | None:
    """Counts from 1, while Kueue counts from 0."""
    transport = lookups.client.transport

    def read() -> _PendingWorkloads:
        path = Resource(_VISIBLE_QUEUES, version).path(namespace)
        content = transport.request(f"{path}/{segment(queue)}/pendingworkloads")
        try:
            return msgspec.json.decode(content, type=_PendingWorkloads)
        except DECODE_ERRORS:
            raise unexpected_reply(transport.address, content, "a list of pending workloads") from None

    pending = lookups.attempt(f"get localqueues/pendingworkloads in namespace {namespace}", read)
    items = (pending.items if pending else None) or ()
    return next((item.position_in_cluster_queue + 1 for item in items if item.metadata.name == workload), None)


def _with_headroom(explanation: Explanation, headroom: Admission) -> Explanation:
    if headroom.obstacle:
        return replace(explanation, summary=f"{explanation.summary} {headroom.obstacle.summary}")
    doubts = (Evidence(source="queue", text=clause) for clause in headroom.unchecked)
    return replace(explanation, evidence=(*explanation.evidence, *doubts))


def _is_group_of(group: Unstructured, job: Job, demands: Sequence[Demand]) -> bool:
    names = {dig(demand.metadata, "annotations", key) for demand in demands for key in _GROUP_ANNOTATIONS}
    return group.metadata.name in names or any(owner.uid == job.uid for owner in group.metadata.owner_references)


def _volcano_wait(lookups: Lookups, group: Unstructured, demands: Sequence[Demand]) -> Explanation | None:
    meta, queue = group.metadata, group.spec.get("queue") or "default"
    headroom = ask_queue(lookups, meta.namespace, demands, queue)
    # A group that has been enqueued is still held back while its queue is at its capability.
    if dig(group.status, "phase", default="Pending") != "Pending" and not headroom.obstacle:
        return None
    evidence = [
        Evidence(source="queue", text=str(condition["message"]))
        for condition in dig(group.status, "conditions", default=())
        if dig(condition, "type") == "Unschedulable" and dig(condition, "status") == "True" and "message" in condition
    ]
    events = lookups.events(meta.namespace, fieldSelector=f"involvedObject.uid={meta.uid}") or ()
    evidence += [Evidence(source="event", text=e.message, time=e.time) for e in events if e.subject_uid == meta.uid][:3]
    explanation = queued(f"In Volcano's queue {queue}.", f"podgroups.{VOLCANO}", "-n", meta.namespace, meta.name)
    return _with_headroom(replace(explanation, evidence=tuple(evidence)), headroom)


def _kai_wait(lookups: Lookups, group: Unstructured, demands: Sequence[Demand]) -> Explanation | None:
    reasons = [
        reason
        for condition in dig(group.status, "schedulingConditions", default=())
        for reason in dig(condition, "reasons", default=())
        if dig(reason, "reason") in _KAI_QUEUE_REASONS
    ]
    if not reasons:
        return None
    summary = f"In KAI's queue {group.spec.get('queue')}, which holds it back: {reasons[-1]['reason']}."
    evidence = (Evidence(source="queue", text=str(reasons[-1].get("message") or reasons[-1]["reason"])),)
    explanation = queued(summary, f"podgroups.{KAI}", "-n", group.metadata.namespace, group.metadata.name)
    return replace(explanation, evidence=evidence)
