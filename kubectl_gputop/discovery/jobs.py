"""One job for each top controller."""

from collections.abc import Collection, Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.discovery.api_types import Unstructured
from kubectl_gputop.discovery.claims import Claims
from kubectl_gputop.discovery.owners import Forest, Member, Tree
from kubectl_gputop.discovery.pod_sets import PodSet, train_job
from kubectl_gputop.discovery.queues import QUEUE_LABELS, QueueEntry
from kubectl_gputop.discovery.ranks import assign_ranks, chief_of
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.discovery.states import State
from kubectl_gputop.discovery.workloads import UNREADABLE, Runtime, Workload
from kubectl_gputop.kube.api_discovery import PODS
from kubectl_gputop.model.jobs import FINISHED, Instance, Job, Status
from kubectl_gputop.model.pods import NOTHING, GpuCount, Pod, total


class Objects(Struct, frozen=True):
    """What specs refer to."""

    claims: Claims
    runtimes: Collection[Runtime] = ()
    queue_entries: Collection[QueueEntry] = ()


def find_trees(
    pods: Collection[Pod], workloads: Collection[Workload], name: str | None = None
) -> tuple[list[tuple[str, Tree]], set[tuple[str, str]]]:
    """The trees that may be jobs, and the kinds of the owners that were not among the objects."""
    forest = Forest(pods, workloads)
    members: list[Member] = [pod for pod in pods if pod.gpu_request or pod.name == name]
    members += [
        workload
        for workload in workloads
        if workload.namespace
        and (
            (workload.adapter and workload.adapter.training)
            or any(group.gpu_request for group in workload.pod_sets or ())
            or workload.name == name
        )
    ]
    return forest.trees(members), forest.missing_kinds


class JobBuilder:
    def __init__(self, objects: Objects, resources: GpuResources) -> None:
        self._claims = objects.claims
        self._resources = resources
        self._runtimes = {(runtime.namespace, runtime.name): runtime for runtime in objects.runtimes}
        entries = sorted(objects.queue_entries, key=lambda entry: entry.waiting)
        self._queue_entries = {uid: entry for entry in entries for uid in entry.job_uids}

    def build(self, namespace: str, tree: Tree) -> Job:
        top, members = tree.member, list(tree)
        seats = assign_ranks(tree)
        instances = []
        for seat in seats:
            asked = self._claims.amount(namespace, seat.pod.gpu_request)
            first = seat.rank * seat.processes if seat.rank is not None and seat.processes else None
            processes = None if first is None else (first, first + (seat.processes or 1) - 1)
            held = asked if seat.pod.is_allocated else NOTHING
            instances.append(Instance(seat.pod, seat.role, seat.rank, processes, asked, held))
        state = _state(tree)
        finished = state.status in FINISHED
        allocated = total(instance.allocated for instance in instances)
        requested = self._amount(namespace, self._demand(tree, finished))
        if not requested.known and allocated and all(one.pod.node for one in instances):
            requested = total(one.requested for one in instances if not one.pod.finished)
        entry = next(filter(None, (self._queue_entries.get(member.uid) for member in members)), None)
        labelled = (member.labels.get(label) for member in members[:3] for label in QUEUE_LABELS)
        job = Job(
            namespace=namespace,
            name=top.name,
            kind=top.kind if isinstance(top, Workload) else PODS.name,
            uid=top.uid or None,
            # An owner that we could not read has no labels to match, so its pods' serve.
            labels=top.labels if top.created_at or not instances else instances[0].pod.labels,
            ignored=frozenset().union(*(one.ignored for one in members if one is top or isinstance(one, Workload))),
            wraps=tuple((one.kind, one.name) for one in members[1:] if isinstance(one, Workload)),
            status=state.status or Status.RUNNING,
            reason=state.reason,
            queue=(entry and entry.queue) or getattr(top, "queue", None) or next(filter(None, labelled), None),
            created_at=top.created_at or min(filter(None, (one.created_at for one in members)), default=None),
            finished_at=state.changed_at if finished else None,
            uses_gpus=bool(requested)
            or any(instance.requested for instance in instances)
            or any(self._claims.amount(namespace, group.gpu_request) for group in getattr(top, "pod_sets", None) or ()),
            training=any(isinstance(one, Workload) and one.adapter and one.adapter.training for one in members),
            requested=requested,
            allocated=allocated,
            chief=chief_of(seats),
            instances=tuple(instances),
        )
        return job if finished else self._with_progress(job, tree, state, entry)

    def _with_progress(self, job: Job, tree: Tree, state: State, entry: QueueEntry | None) -> Job:
        pods = [one.pod for one in job.instances if not one.pod.finished and (one.requested or not job.uses_gpus)]
        unscheduled = [pod for pod in pods if pod.node is None and not pod.terminating]
        if state.status is Status.SUSPENDED:
            status = Status.SUSPENDED
        elif len(unscheduled) == len(pods) or not any(pod.node for pod in pods):
            status = Status.PENDING
        elif unscheduled or self._has_missing_pods(job.namespace, tree):
            status = Status.PARTIAL
        else:
            crashing = (one.pod.reason for one in job.instances if one.pod.crashing and not one.pod.finished)
            return replace(job, reason=next(crashing, None))
        if entry and entry.waiting:
            return replace(job, status=status, queued=True, reason=entry.reason, waiting_since=entry.since)
        events = (moment for one in job.instances for moment in (one.pod.started_at, one.pod.ended_at))
        return replace(
            job,
            status=status,
            queued=any(pod.status == "SchedulingGated" for pod in unscheduled),
            reason=next(filter(None, (pod.reason for pod in unscheduled)), job.reason),
            waiting_since=min(filter(None, (pod.unscheduled_since for pod in unscheduled)), default=None)
            or max(filter(None, (state.changed_at, *events)), default=job.created_at),
        )

    def _amount(self, namespace: str, groups: Iterable[PodSet]) -> GpuCount:
        return total(
            self._claims.amount(namespace, group.gpu_request, group.count) for group in groups if group.counted
        )

    def _demand(self, tree: Tree, finished: bool) -> Sequence[PodSet]:
        member = tree.member
        own = self._own_groups(member)
        if isinstance(member, Workload) and own is not None and not (member.adapter and member.adapter.defers):
            return own
        below = [
            group
            for child in tree.children
            if (finished and own is not None) or not _is_over(child)
            for group in self._demand(child, finished)
        ]
        if isinstance(member, Pod):
            return [PodSet("", 1, member.gpu_request), *below]
        # A wrapper's spec still counts while only some of what it wraps exists.
        made = any(isinstance(child.member, Workload) and child.member.pod_sets for child in tree.children)
        known = own is not None and all(group.gpu_request.amount.known for group in own)
        return (
            own or () if own is not None and not (any(g.gpu_request for g in below) and (made or not known)) else below
        )

    def _own_groups(self, member: Member) -> Sequence[PodSet] | None:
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
        """Whether a controller has yet to make a GPU pod that its spec calls for."""
        member = tree.member
        if isinstance(member, Pod) or member.state.status:
            return False
        pods, adapter = tree.pods(), member.adapter
        parts = [child for child in tree.children if isinstance(child.member, Workload) and child.member.pod_sets]
        progressed = member.staged or any(pod.phase == "Succeeded" for pod in pods) or any(map(_is_over, parts))
        if member.pod_sets is None or adapter is None or (parts and (adapter.defers or progressed)):
            return any(self._has_missing_pods(namespace, child) for child in tree.children)

        def present(pod: Pod) -> bool:
            return not pod.finished or (pod.phase == "Succeeded" and not adapter.replaces_pods)

        wanted = sum(g.count for g in member.pod_sets if g.counted and self._claims.amount(namespace, g.gpu_request))
        return wanted > sum(present(pod) for pod in pods if self._claims.amount(namespace, pod.gpu_request))


def _is_over(tree: Tree) -> bool:
    return _state(tree).status in FINISHED


def _state(tree: Tree) -> State:
    member = tree.member
    if isinstance(member, Pod):
        return State(Status(member.phase), member.reason, member.ended_at) if member.finished else State()
    described = member.adapter and member.created_at and not member.malformed
    if member.state.status or described or not tree.children:
        return member.state
    # We cannot read this kind's status, so it is that of what it owns.
    below = [_state(child) for child in tree.children]
    unfinished = [state for state in below if state.status not in FINISHED]
    if not unfinished:
        return max(below, key=lambda state: (state.changed_at or 0, state.status is Status.FAILED))
    return unfinished[0] if all(state.status is Status.SUSPENDED for state in unfinished) else State()
