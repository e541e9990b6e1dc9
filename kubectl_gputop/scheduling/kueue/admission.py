"""Works out what Kueue would do with new Workloads."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.model.cluster import ClusterState
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.pods import PodSet
from kubectl_gputop.model.queues import KUEUE, ClusterQueue, LocalQueue, QueueEntry
from kubectl_gputop.model.scheduling import Admission, Quota, cannot_tell, combine, queued
from kubectl_gputop.model.units import join_truncated, number, pluralize
from kubectl_gputop.scheduling.kueue.assignment import Assignment, Fit, FlavorAssigner
from kubectl_gputop.scheduling.kueue.cohorts import QuotaTree
from kubectl_gputop.scheduling.kueue.preemption import candidates

LOCAL_QUEUES = f"localqueues.{KUEUE}"
_BLOCKED = "waiting for all admitted workloads to be in PodsReady"


class QueueRequest(Struct, frozen=True, kw_only=True):
    """What one Workload asks of a LocalQueue."""

    namespace: str
    queue: str
    gang: Sequence[PodSet]
    priority: int = 0
    created_at: float = math.inf
    min_pods: int | None = None
    """For a Job that Kueue may admit with fewer pods."""


class KueueModel:
    """Admits Workloads one after the other. Each takes quota from those that follow."""

    def __init__(self, lookups: Lookups, cluster: ClusterState) -> None:
        self._lookups, self._cluster = lookups, cluster
        self._placed: list[PodSet] = []
        self._evicted: set[str] = set()

    @cached_property
    def _tree(self) -> QuotaTree | None:
        queues = self._lookups.cluster_queues()
        cohorts = self._lookups.cohorts() if any(queue.parent for queue in queues or ()) else []
        return None if queues is None else QuotaTree(queues, cohorts or ())

    def limits(self, namespace: str) -> Admission:
        """List the limits of all of a namespace's LocalQueues."""
        if (local_queues := self._lookups.local_queues(namespace)) is None:
            return Admission(unchecked=("the namespace's LocalQueues could not be read",))
        if not (local_queues and (tree := self._tree)):
            return Admission(unchecked=tuple(map(_limits_unread, local_queues)))
        pairs = ((local, tree.queues.get(local.cluster_queue or "")) for local in local_queues)
        return Admission(quotas=tuple(quota for local, queue in pairs if queue for quota in _quotas(local, queue)))

    def admit(self, request: QueueRequest) -> Admission:
        name, gang = request.queue, request.gang
        if not self._lookups.is_served(KUEUE, "LocalQueue"):
            return _cannot_tell(f"no queueing system was found for queue {name}", gang)
        if (local_queues := self._lookups.local_queues(request.namespace)) is None:
            return _cannot_tell(f"queue {name} could not be read", gang)
        if not (local := next((queue for queue in local_queues if queue.name == name), None)):
            known = join_truncated(queue.name for queue in local_queues) or "none"
            return _held(request, f"Queue {name} does not exist; the namespace has {known}.")
        if not (tree := self._tree):
            stopped = local.stopped and _held(request, f"LocalQueue {name} {local.stopped}.")
            return stopped or _cannot_tell(_limits_unread(local), gang)
        if not (queue := tree.queues.get(local.cluster_queue or "")):
            return _held(request, f"ClusterQueue {local.cluster_queue} of queue {name} does not exist.")
        problem = self._closed(request, local, queue) or self._in_line_ahead(request, queue)
        admission = _held(request, problem) if problem else self._ask_for_quota(request, tree, queue)
        return replace(admission, quotas=tuple(_quotas(local, queue)))

    def _closed(self, request: QueueRequest, local: LocalQueue, queue: ClusterQueue) -> str | None:
        """Return why the queue does not take the Workload, whatever room it has."""
        if queue.stopped or local.stopped:
            return (
                f"ClusterQueue {queue.name} {queue.stopped}."
                if queue.stopped
                else f"LocalQueue {local.name} {local.stopped}."
            )
        selector, labels = queue.namespace_selector, self._namespace_labels(request, queue)
        if selector is None or (labels is not None and not selector.matches(labels)):
            return f"The namespaceSelector of ClusterQueue {queue.name} does not match namespace {request.namespace}."
        requested = {resource for pods in request.gang for resource in pods.demand.requests}
        uncovered = requested - {resource for _, resource in queue.allowances} - self._ignored_resources
        if uncovered and not self._converts_resources(queue):
            resources = " or ".join(sorted(uncovered))
            return f"ClusterQueue {queue.name} has no quota for {resources}, so it can never admit it."
        return None

    def _namespace_labels(self, request: QueueRequest, queue: ClusterQueue) -> dict[str, str] | None:
        if not (queue.namespace_selector and queue.namespace_selector.terms):
            return {}
        namespace = self._cluster.namespaces.get(request.namespace) or self._lookups.namespace(request.namespace)
        return namespace.labels if namespace else None

    @cached_property
    def _ignored_resources(self) -> set[str]:
        """What admitted pods ask for without being charged. Kueue's configuration, which says so, is not readable."""
        return {
            resource
            for job in self._cluster.current_jobs
            if job.queue_entry and (charged := {resource for _, resource in job.queue_entry.usage})
            for pod in job.allocated_pods()
            for resource in pod.demand.requests.keys() - charged
        }

    def _converts_resources(self, queue: ClusterQueue) -> bool:
        """Tell whether the queue has quota for something that no node has, into which Kueue may convert requests."""
        offered = {resource for node in self._cluster.capacity.nodes or () for resource in node.allocatable}
        in_use = {resource for (_, resource), used in queue.reserved.items() if used and "/" in resource}
        return bool(offered and in_use - offered)

    def _entries(self, request: QueueRequest) -> list[QueueEntry]:
        everywhere = self._lookups.queue_entries(None)
        entries = self._lookups.queue_entries(request.namespace) if everywhere is None else everywhere
        return [entry for entry in entries or () if entry.uid not in self._evicted]

    def _in_line_ahead(self, request: QueueRequest, queue: ClusterQueue) -> str | None:
        in_line = [entry for entry in self._entries(request) if entry.is_in_line]
        if any(_BLOCKED in entry.reason for entry in in_line):
            return "Kueue admits nothing until the pods of all admitted jobs are ready."
        if not (queue.is_strict_fifo and in_line):
            return None
        ahead = [
            entry
            for entry in self._waiting_for(queue, in_line)
            if entry.order < (-request.priority, request.created_at)
        ]
        if not ahead:
            return None
        first = min(ahead, key=lambda entry: entry.order)
        job = f"{first.namespace}/{first.job_name}"
        return f"ClusterQueue {queue.name} admits in strict order, and job {job} is ahead of it."

    def _waiting_for(self, queue: ClusterQueue, in_line: Sequence[QueueEntry]) -> Iterator[QueueEntry]:
        """Yield the entries that the queue would try now. One that backs off, or may not use the queue, is aside."""
        for entry in in_line:
            local_queues = self._lookups.local_queues(entry.namespace) or ()
            doors = {local.name for local in local_queues if local.cluster_queue == queue.name and not local.stopped}
            if entry.queue in doors and not entry.requeue_at and "ClusterQueue selector" not in entry.reason:
                yield entry

    def _ask_for_quota(self, request: QueueRequest, tree: QuotaTree, queue: ClusterQueue) -> Admission:
        flavors = {flavor.name: flavor for flavor in self._lookups.flavors() or ()}
        if tree.ancestors(queue) is None or any(flavor not in flavors for flavor, _ in queue.allowances):
            return _cannot_tell(f"the flavors or cohorts of ClusterQueue {queue.name} could not be read", request.gang)
        capacity = self._cluster.capacity
        assigner = FlavorAssigner(
            tree=tree,
            queue=queue,
            flavors=flavors,
            evictable=candidates(tree, queue, request.priority, self._entries(request)),
            nodes=(capacity.nodes or ()) if capacity.sees_pods else (),
            placed=self._placed,
            levels_of=self._lookups.topology_levels,
        )
        assignment = _largest_assignment(assigner, request)
        if doubt := self._doubt(assigner, assignment):
            return _cannot_tell(doubt, request.gang)
        if assignment.refusal:
            verb = "can never admit it" if assignment.fit is Fit.NEVER else "has no room"
            return _held(request, f"ClusterQueue {queue.name} {verb}: {assignment.refusal}.")
        self._take(tree, queue, assignment)
        admitted = Admission(
            gang=assignment.gang,
            victims=tuple(assignment.victims),
            remarks=(_in_words(request, assignment),),
            unchecked=tuple(self._unchecked(request, queue)),
        )
        flavors_used = {flavor for flavor, _ in assignment.needs}
        checks = (name for name, only in queue.admission_checks.items() if not only or flavors_used.intersection(only))
        return combine([admitted, *(_cannot_tell(f"admission check {name} has to approve it", ()) for name in checks)])

    def _doubt(self, assigner: FlavorAssigner, assignment: Assignment) -> str | None:
        """Return why Kueue may decide otherwise than our model of its quota and preemption."""
        queue, name = assigner.queue, f"ClusterQueue {assigner.queue.name}"
        if queue.unmodelled:
            return f"{name} sets {join_truncated(queue.unmodelled)}, which is not modelled"
        if self._converts_resources(queue):
            return f"{name} counts resources that no node has, and how Kueue converts them is not known"
        if not (assignment.refusal or assignment.victims):
            return None
        if queue.parent and self._lookups.cohorts() is None:
            return f"{name} has no room, unless its cohort has quota of its own"
        if assignment.fit is Fit.NEVER or queue.preempts_own == queue.reclaims == "Never":
            return None
        ancestors = assigner.tree.ancestors(queue) or ()
        is_nested = len(ancestors) > 1 or any(cohort.allowances for cohort in ancestors)
        is_unusual = bool(queue.parent and queue.shares_fairly) or assignment.has_topology
        is_unusual = is_unusual or (bool(assignment.refusal) and (queue.preempts_to_borrow or is_nested))
        if self._lookups.queue_entries(None) is None or (is_unusual and assigner.evictable):
            return f"{name} has no room, unless it preempts other jobs"
        return None

    def _unchecked(self, request: QueueRequest, queue: ClusterQueue) -> Iterator[str]:
        if self._namespace_labels(request, queue) is None:
            yield f"the namespace's labels, by which ClusterQueue {queue.name} selects, could not be read"
        if queue.is_strict_fifo and queue.pending and self._lookups.queue_entries(None) is None:
            yield f"ClusterQueue {queue.name} admits in strict order, and has {pluralize(queue.pending, 'job')} waiting"

    def _take(self, tree: QuotaTree, queue: ClusterQueue, assignment: Assignment) -> None:
        for victim in assignment.victims:
            tree.charge(victim.cluster_queue or "", victim.usage, -1)
            self._evicted.add(victim.uid)
        tree.charge(queue.name, assignment.needs)
        self._placed += assignment.gang


def _largest_assignment(assigner: FlavorAssigner, request: QueueRequest) -> Assignment:
    """Assign the whole gang, or else the most pods down to `min_pods` that there is room for."""
    whole = assigner.assign(request.gang)
    if not (whole.refusal and request.min_pods and len(request.gang) == 1):
        return whole

    def of_size(count: int) -> Assignment:
        return assigner.assign([replace(request.gang[0], count=count)])

    sizes = range(request.min_pods, request.gang[0].count)
    fitting = bisect_left(sizes, True, key=lambda count: bool(of_size(count).refusal))
    return of_size(sizes[max(0, fitting - 1)]) if sizes else whole


def _in_words(request: QueueRequest, assignment: Assignment) -> str:
    asked, admitted = (sum(pods.count for pods in gang) for gang in (request.gang, assignment.gang))
    part = "it" if admitted == asked else f"{admitted} of its {asked} pods"
    victims = join_truncated(f"{victim.namespace}/{victim.job_name}" for victim in assignment.victims)
    return f"Kueue's queue {request.queue} would admit {part}" + (f", and preempt {victims}." if victims else ".")


def _cannot_tell(clause: str, gang: Sequence[PodSet]) -> Admission:
    return replace(cannot_tell(clause, gang), may_find_nodes=True)


def _held(request: QueueRequest, summary: str) -> Admission:
    return Admission(obstacle=queued(summary, LOCAL_QUEUES, "-n", request.namespace), gang=tuple(request.gang))


def _quotas(local: LocalQueue, queue: ClusterQueue) -> Iterator[Quota]:
    has_flavors = any(len(group.flavors) > 1 for group in queue.resource_groups)
    for (flavor, resource), allowance in queue.allowances.items():
        name, used = f"{local.name}/{flavor}" if has_flavors else local.name, queue.reserved.get((flavor, resource), 0)
        yield Quota(kind="LocalQueue", name=name, resource=resource, used=used, limit=allowance.nominal)


def _limits_unread(local: LocalQueue) -> str:
    held = ", ".join(f"{number(used)} {resource}" for (_, resource), used in local.reserved.items() if "/" in resource)
    holds = f" (it holds {held})" if held else ""
    return f"the limits of queue {local.name}{holds} are in ClusterQueue {local.cluster_queue}, unreadable here"
