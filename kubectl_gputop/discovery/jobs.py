"""Builds one job for each top controller, with its requested and allocated GPUs, status and instances."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.discovery.api_types import Unstructured
from kubectl_gputop.discovery.claims import Claims
from kubectl_gputop.discovery.pod_groups import POD_GROUP, group_state
from kubectl_gputop.discovery.pod_sets import PodSet, train_job
from kubectl_gputop.discovery.queues import QUEUE_LABELS, QueueEntry
from kubectl_gputop.discovery.ranks import assign_ranks, chief_of
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.discovery.states import State
from kubectl_gputop.discovery.trees import Forest, Member, Tree
from kubectl_gputop.discovery.workloads import UNREADABLE, Runtime, Workload
from kubectl_gputop.kube.api_discovery import PODS
from kubectl_gputop.model.jobs import FINISHED, Instance, Job, Status
from kubectl_gputop.model.ownership import Namespace, find_owner
from kubectl_gputop.model.pods import NOTHING, GpuCount, Pod, total


class Objects(Struct, frozen=True):
    """The objects that job specs refer to: DRA claims, training runtimes, Kueue's Workloads and namespaces."""

    claims: Claims
    runtimes: Collection[Runtime] = ()
    queue_entries: Collection[QueueEntry] = ()
    namespaces: Mapping[str, Namespace] = {}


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

    def __init__(self, objects: Objects, resources: GpuResources, owner_key: str | None = None) -> None:
        self._claims = objects.claims
        self._namespaces, self._owner_key = objects.namespaces, owner_key
        self._resources = resources
        self._runtimes = {(runtime.namespace, runtime.name): runtime for runtime in objects.runtimes}
        entries = sorted(objects.queue_entries, key=lambda entry: entry.waiting)
        self._queue_entries = {uid: entry for entry in entries for uid in entry.job_uids}

    def build(self, namespace: str, tree: Tree) -> Job:
        top, members = tree.member, list(tree)
        is_group = _is_pod_group(top)
        ranked_pods = assign_ranks(tree)
        instances = []
        for ranked in ranked_pods:
            pod_request = self._claims.amount(namespace, ranked.pod.gpu_request)
            first_process = ranked.rank * ranked.processes if ranked.rank is not None and ranked.processes else None
            processes = None if first_process is None else (first_process, first_process + (ranked.processes or 1) - 1)
            pod_allocation = pod_request if ranked.pod.is_allocated else NOTHING
            instances.append(
                Instance(
                    pod=ranked.pod,
                    role=ranked.role,
                    rank=ranked.rank,
                    process_ranks=processes,
                    requested=pod_request,
                    allocated=pod_allocation,
                )
            )
        state = _state(tree)
        finished = state.status in FINISHED
        allocated = total(instance.allocated for instance in instances)
        requested = self._amount(namespace, self._requested_pod_sets(tree, finished))
        if not requested.known and allocated and all(instance.pod.node for instance in instances):
            requested = total(instance.requested for instance in instances if not instance.pod.finished)
        entry = next(filter(None, (self._queue_entries.get(member.uid) for member in members)), None)
        queue_labels = (member.labels.get(label) for member in members[:3] for label in QUEUE_LABELS)
        owner = find_owner(members, self._namespaces.get(namespace), self._owner_key)
        job = Job(
            namespace=namespace,
            name=top.name,
            kind=top.kind if isinstance(top, Workload) else PODS.name,
            uid=None if is_group else top.uid or None,
            # An owner that we could not read has no labels to match, so its pods' serve.
            labels=top.labels if top.created_at or not instances else instances[0].pod.labels,
            owner=owner.name if owner else None,
            owner_key=owner.key if owner else None,
            ignored=frozenset.intersection(*(pod.ignored for pod in tree.pods()))
            if is_group
            else frozenset().union(
                *(member.ignored for member in members if member is top or isinstance(member, Workload))
            ),
            wraps=tuple(
                (member.kind if isinstance(member, Workload) else PODS.name, member.name)
                for member in members[1:]
                if is_group or isinstance(member, Workload)
            ),
            status=state.status or Status.RUNNING,
            reason=state.reason,
            stop_reasons=tuple(filter(None, (state.stop_reason, entry.eviction if entry else None))),
            queue=(entry and entry.queue) or getattr(top, "queue", None) or next(filter(None, queue_labels), None),
            created_at=top.created_at or min(filter(None, (member.created_at for member in members)), default=None),
            finished_at=state.changed_at if finished else None,
            uses_gpus=bool(requested)
            or any(instance.requested for instance in instances)
            or any(
                self._claims.amount(namespace, pod_set.gpu_request) for pod_set in getattr(top, "pod_sets", None) or ()
            ),
            training=any(
                isinstance(member, Workload) and member.adapter and member.adapter.training for member in members
            ),
            requested=requested,
            allocated=allocated,
            chief=chief_of(ranked_pods),
            instances=tuple(instances),
        )
        return job if finished else self._with_progress(job, tree, state, entry)

    def _with_progress(self, job: Job, tree: Tree, state: State, entry: QueueEntry | None) -> Job:
        """Decide whether an unfinished job is suspended, pending, partial or running, and why it waits."""
        pods = [
            instance.pod
            for instance in job.instances
            if not instance.pod.finished and (instance.requested or not job.uses_gpus)
        ]
        unscheduled = [pod for pod in pods if pod.node is None and not pod.terminating]
        if state.status is Status.SUSPENDED:
            status = Status.SUSPENDED
        elif len(unscheduled) == len(pods) or not any(pod.node for pod in pods):
            status = Status.PENDING
        elif unscheduled or self._has_missing_pods(job.namespace, tree):
            status = Status.PARTIAL
        else:
            crashing = (
                instance.pod.reason for instance in job.instances if instance.pod.crashing and not instance.pod.finished
            )
            return replace(job, reason=next(crashing, None))
        if entry and entry.waiting:
            return replace(job, status=status, queued=True, reason=entry.reason, waiting_since=entry.since)
        events = (
            timestamp for instance in job.instances for timestamp in (instance.pod.started_at, instance.pod.ended_at)
        )
        return replace(
            job,
            status=status,
            queued=any(pod.status == "SchedulingGated" for pod in unscheduled),
            reason=next(filter(None, (pod.reason for pod in unscheduled)), job.reason),
            waiting_since=min(filter(None, (pod.unscheduled_since for pod in unscheduled)), default=None)
            or max(filter(None, (state.changed_at, *events)), default=job.created_at),
        )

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
        if reference := member.runtime_ref:
            runtime = self._runtimes.get((member.namespace if reference.namespaced else "", reference.name))
            job = Unstructured(spec=member.train_job_spec)
            try:
                return train_job(job, self._resources.request_of_template, runtime.spec if runtime else None)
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
