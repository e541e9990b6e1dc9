"""Builds one job for each top controller, with its requested and allocated GPUs, status and instances."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.discovery.api_types import UNREADABLE, Unstructured
from kubectl_gputop.discovery.claims import Claims
from kubectl_gputop.discovery.pod_groups import POD_GROUP, group_state
from kubectl_gputop.discovery.pod_sets import train_job
from kubectl_gputop.discovery.ranks import RankedPod, assign_ranks, chief_of
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.discovery.states import State
from kubectl_gputop.discovery.trees import Forest, Member, Tree
from kubectl_gputop.discovery.workloads import Runtime, Workload
from kubectl_gputop.kube.api_discovery import PODS
from kubectl_gputop.model.jobs import FINISHED, GroupKind, Instance, Job, Restarts, Status
from kubectl_gputop.model.ownership import Namespace, find_owner
from kubectl_gputop.model.pods import NOTHING, GpuCount, Pod, PodSet, total
from kubectl_gputop.model.queues import KUEUE_LABEL, KUEUE_PRIORITY_LABEL, QUEUE_LABELS, QueueEntry


class References(Struct, frozen=True):
    """The objects that job specs refer to: DRA claims, training runtimes, Kueue's Workloads and namespaces."""

    claims: Claims
    runtimes: Collection[Runtime] = ()
    queue_entries: Collection[QueueEntry] = ()
    namespaces: Mapping[str, Namespace] = {}
    priority_classes: Collection[str] | None = None
    """The names of Kueue's, if some job that has no Workload names one."""


def find_trees(
    pods: Collection[Pod], workloads: Collection[Workload], name: str | None = None
) -> tuple[list[tuple[str, Tree]], set[tuple[str, str]]]:
    """Return the trees that may be jobs, and the kinds of the owners that were not among the objects."""
    forest = Forest(pods, workloads)
    members: list[Member] = [pod for pod in pods if pod.gpu_request or pod.name == name]
    members += [
        workload
        for workload in workloads
        if workload.namespace
        and (
            (workload.adapter and workload.adapter.training)
            or any(pod_set.gpu_request for pod_set in workload.pod_sets or ())
            or workload.name == name
        )
    ]
    return forest.trees(members), forest.missing_kinds


class JobBuilder:
    """Builds a `Job` from the tree of objects under one top controller."""

    def __init__(self, references: References, resources: GpuResources, owner_key: str | None = None) -> None:
        self._claims = references.claims
        self._namespaces, self._owner_key = references.namespaces, owner_key
        self._resources, self._priority_classes = resources, references.priority_classes
        self._runtimes = {(runtime.namespace, runtime.name): runtime.spec for runtime in references.runtimes}
        entries = sorted(references.queue_entries, key=lambda entry: entry.waiting)
        self._queue_entries = {uid: entry for entry in entries for uid in entry.job_uids}

    def build(self, namespace: str, tree: Tree) -> Job:
        top, members, ranked_pods, state = tree.member, list(tree), assign_ranks(tree), _state(tree)
        instances = tuple(self._instance(ranked) for ranked in ranked_pods)
        finished, allocated = state.status in FINISHED, total(instance.allocated for instance in instances)
        requested = self._requested(namespace, tree, instances, finished)
        entries = filter(None, (self._queue_entries.get(member.uid) for member in members if self._queue_entries))
        # Kueue admits the pods of a Deployment one by one, and the one that waits has something to say.
        entry = max(entries, key=lambda entry: entry.waiting, default=None)
        job = replace(
            self._identity(namespace, members, instances),
            status=state.status or Status.RUNNING,
            reason=state.reason,
            stop_reasons=tuple(filter(None, (state.stop_reason, entry.eviction if entry else None))),
            queue=_queue(members, entry),
            queue_entry=entry,
            finished_at=state.changed_at if finished else None,
            uses_gpus=bool(requested) or self._has_asked_for_gpus(namespace, top, instances),
            requested=requested,
            allocated=allocated,
            pod_sets=_pod_sets(members),
            chief=chief_of(ranked_pods),
            instances=instances,
        )
        return job if finished else self._with_progress(_with_replacements(job, members), tree, state, entry)

    def _identity(self, namespace: str, members: list[Member], instances: Sequence[Instance]) -> Job:
        """Return a job with only what the metadata of its members says."""
        top, is_group = members[0], _is_pod_group(members[0])
        workloads = [member for member in members if isinstance(member, Workload)]
        owner = find_owner(members, self._namespaces.get(namespace), self._owner_key)
        return Job(
            namespace=namespace,
            name=top.name,
            kind=_kind(top),
            uid=None if is_group else top.uid or None,
            # A controller that we could not read has no labels to match, so its pods' serve.
            labels=top.labels if top.created_at or not instances else instances[0].pod.labels,
            owner=owner.name if owner else None,
            owner_key=owner.key if owner else None,
            ignored=_ignored(members),
            wraps=tuple(
                (_kind(member), member.name) for member in (members if is_group else workloads) if member is not top
            ),
            created_at=top.created_at or min(filter(None, (member.created_at for member in members)), default=None),
            training=any(workload.adapter and workload.adapter.training for workload in workloads),
        )

    def _instance(self, ranked: RankedPod) -> Instance:
        pod, rank, processes = ranked.pod, ranked.rank, ranked.processes
        requested = self._claims.amount(pod.namespace, pod.gpu_request)
        return Instance(
            pod=pod,
            role=ranked.role,
            rank=rank,
            process_ranks=(rank * processes, (rank + 1) * processes - 1) if rank is not None and processes else None,
            requested=requested,
            allocated=requested if pod.is_allocated else NOTHING,
        )

    def _requested(self, namespace: str, tree: Tree, instances: Sequence[Instance], finished: bool) -> GpuCount:
        """Return what the spec asks for. Where it does not tell, pods that all have a node do."""
        requested = self._amount(namespace, self._requested_pod_sets(tree, finished))
        if requested.known or not any(instance.allocated for instance in instances):
            return requested
        if not all(instance.pod.node for instance in instances):
            return requested
        return total(instance.requested for instance in instances if not instance.pod.finished)

    def _has_asked_for_gpus(self, namespace: str, top: Member, instances: Sequence[Instance]) -> bool:
        """Tell whether a pod or a template has GPUs, even if the job is scaled to zero."""
        pod_sets = top.pod_sets if isinstance(top, Workload) else None
        return any(instance.requested for instance in instances) or any(
            self._claims.amount(namespace, pod_set.gpu_request) for pod_set in pod_sets or ()
        )

    def _with_progress(self, job: Job, tree: Tree, state: State, entry: QueueEntry | None) -> Job:
        """Decide whether an unfinished job is suspended, pending, partial or running, and why it waits."""
        live = [instance for instance in job.instances if not instance.pod.finished]
        pods = [instance.pod for instance in live if instance.requested or not job.uses_gpus]
        unscheduled = [pod for pod in pods if pod.node is None and not pod.terminating]
        if state.status is Status.SUSPENDED:
            status = Status.SUSPENDED
        elif not any(pod.node for pod in pods):
            status = Status.PENDING
        elif unscheduled or self._has_missing_pods(job.namespace, tree):
            status = Status.PARTIAL
        else:
            return replace(job, reason=next((instance.pod.reason for instance in live if instance.pod.crashing), None))
        job = _waiting(replace(job, status=status), unscheduled, state, entry)
        return job if entry else self._with_missing_priority_class(job)

    def _with_missing_priority_class(self, job: Job) -> Job:
        """Add the one reason for which Kueue makes no Workload and says nothing."""
        name, known = job.labels.get(KUEUE_PRIORITY_LABEL), self._priority_classes
        if not (name and KUEUE_LABEL in job.labels) or known is None or name in known or job.allocated:
            return job
        return replace(job, queued=True, is_hopeless=True, reason=f"WorkloadPriorityClass {name} does not exist")

    def _amount(self, namespace: str, pod_sets: Iterable[PodSet]) -> GpuCount:
        return total(
            self._claims.amount(namespace, pod_set.gpu_request, pod_set.count)
            for pod_set in pod_sets
            if pod_set.counted
        )

    def _requested_pod_sets(self, tree: Tree, finished: bool) -> Sequence[PodSet]:
        """Return the pod sets that the tree asks for: those in its top's spec, or else those of its children."""
        member = tree.member
        declared = self._declared_pod_sets(member)
        if (
            isinstance(member, Workload)
            and declared is not None
            and not (member.adapter and member.adapter.prefers_children)
        ):
            return declared
        from_children = [
            pod_set
            for child in tree.children
            if (finished and declared is not None) or not _is_finished(child)
            for pod_set in self._requested_pod_sets(child, finished)
        ]
        if isinstance(member, Pod):
            return [PodSet("", 1, member.gpu_request), *from_children]
        # A wrapper's spec still counts while only some of what it wraps exists.
        has_workloads = any(isinstance(child.member, Workload) and child.member.pod_sets for child in tree.children)
        known = declared is not None and all(pod_set.gpu_request.amount.known for pod_set in declared)
        if declared is None or (any(pod_set.gpu_request for pod_set in from_children) and (has_workloads or not known)):
            return from_children
        return declared

    def _declared_pod_sets(self, member: Member) -> Sequence[PodSet] | None:
        if isinstance(member, Pod):
            return None
        if member.runtime_ref:
            job = Unstructured(spec=member.train_job_spec)
            try:
                return train_job(job, self._resources.pod_set, self._runtimes.get(member.runtime_ref))
            except UNREADABLE:
                pass
        return member.pod_sets

    def _has_missing_pods(self, namespace: str, tree: Tree) -> bool:
        """Tell whether a controller has yet to create a GPU pod that its spec calls for."""
        member = tree.member
        if isinstance(member, Pod) or member.state.status:
            return False
        pods, adapter = tree.pods(), member.adapter
        child_workloads = [
            child for child in tree.children if isinstance(child.member, Workload) and child.member.pod_sets
        ]
        progressed = (
            member.staged or any(pod.phase == "Succeeded" for pod in pods) or any(map(_is_finished, child_workloads))
        )
        if member.pod_sets is None or adapter is None or (child_workloads and (adapter.prefers_children or progressed)):
            return any(self._has_missing_pods(namespace, child) for child in tree.children)

        def present(pod: Pod) -> bool:
            return not pod.finished or (pod.phase == "Succeeded" and not adapter.replaces_pods)

        expected = sum(
            pod_set.count
            for pod_set in member.pod_sets
            if pod_set.counted and self._claims.amount(namespace, pod_set.gpu_request)
        )
        return expected > sum(present(pod) for pod in pods if self._claims.amount(namespace, pod.gpu_request))


def _with_replacements(job: Job, members: list[Member]) -> Job:
    """Add the controller's count of restarts. It does not date them, but the present pods date from the last."""
    if not (count := max((member.restarts for member in members if isinstance(member, Workload)), default=0)):
        return job
    pods = [instance.pod for instance in job.instances]
    starts = (min(pod.created_at, pod.started_at or math.inf) for pod in pods if pod.created_at and not pod.finished)
    last_at = min(starts, default=None) or max(filter(None, (pod.ended_at for pod in pods)), default=None)
    return replace(job, replacements=Restarts(count, job.created_at or last_at, last_at)) if last_at else job


def _waiting(job: Job, unscheduled: list[Pod], state: State, entry: QueueEntry | None) -> Job:
    """Return the job with why it waits, and since when."""
    if entry and entry.waiting:
        return replace(job, queued=True, is_hopeless=entry.is_hopeless, reason=entry.reason, waiting_since=entry.since)
    changes = (time for instance in job.instances for time in (instance.pod.started_at, instance.pod.ended_at))
    return replace(
        job,
        queued=any(pod.status == "SchedulingGated" for pod in unscheduled),
        reason=next(filter(None, (pod.reason for pod in unscheduled)), job.reason),
        waiting_since=min(filter(None, (pod.unscheduled_since for pod in unscheduled)), default=None)
        or max(filter(None, (state.changed_at, *changes)), default=job.created_at),
    )


def _kind(member: Member) -> GroupKind:
    return member.kind if isinstance(member, Workload) else PODS.name


def _ignored(members: list[Member]) -> frozenset[str]:
    """Return the findings that a controller exempts, or that all pods of a group do."""
    if _is_pod_group(members[0]):
        return frozenset.intersection(*(member.ignored for member in members if isinstance(member, Pod)))
    return members[0].ignored.union(*(member.ignored for member in members if isinstance(member, Workload)))


def _queue(members: list[Member], entry: QueueEntry | None) -> str | None:
    declared = members[0].queue if isinstance(members[0], Workload) else None
    labels = (member.labels.get(label) for member in members[:3] for label in QUEUE_LABELS)
    return (entry and entry.queue) or declared or next(filter(None, labels), None)


def _pod_sets(members: list[Member]) -> tuple[PodSet, ...] | None:
    """Return what the spec asks for. A TrainJob's JobSet has the runtime's templates with the overrides applied."""
    top = members[0]
    if isinstance(top, Pod) or _is_pod_group(top):
        return ()
    job_sets = (member for member in members if isinstance(member, Workload) and member.kind.kind == "JobSet")
    return (next(job_sets, top) if top.runtime_ref else top).pod_sets


def _is_pod_group(member: Member) -> bool:
    return isinstance(member, Workload) and member.adapter is POD_GROUP


def _is_finished(tree: Tree) -> bool:
    return _state(tree).status in FINISHED


def _state(tree: Tree) -> State:
    member = tree.member
    if isinstance(member, Pod):
        return State(Status(member.phase), member.reason, member.ended_at) if member.finished else State()
    if _is_pod_group(member):
        return group_state(tree.pods())
    readable = member.adapter and member.created_at and not member.malformed
    if member.state.status or readable or not tree.children:
        return member.state
    # We cannot read this kind's status, so it is that of what it owns.
    child_states = [_state(child) for child in tree.children]
    unfinished = [state for state in child_states if state.status not in FINISHED]
    if not unfinished:
        return max(child_states, key=lambda state: (state.changed_at or 0, state.status is Status.FAILED))
    return unfinished[0] if all(state.status is Status.SUSPENDED for state in unfinished) else State()
