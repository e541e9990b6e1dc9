"""Why Kueue holds a job, and whether one of its queues has room for new pods."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from kubectl_gputop.model.explanations import Cause, Evidence, Explanation, kubectl
from kubectl_gputop.model.jobs import Job, Status
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.pods import PodSet
from kubectl_gputop.model.queues import KUEUE, KUEUE_LABEL, ClusterQueue, FlavorResource, LocalQueue, QueueEntry
from kubectl_gputop.model.scheduling import Admission, Placement, Quota, combine, queued, with_headroom
from kubectl_gputop.model.units import number, pluralize
from kubectl_gputop.scheduling.quotas import charge

_LOCAL_QUEUES, _WORKLOADS = f"localqueues.{KUEUE}", f"workloads.{KUEUE}"


def explain_wait(lookups: Lookups, job: Job, gang: Sequence[PodSet]) -> Explanation | None:
    """Return why Kueue holds the job, or None if it does not."""
    pods = [instance.pod for instance in job.instances]
    is_labelled = KUEUE_LABEL in job.labels or any(KUEUE_LABEL in pod.labels for pod in pods)
    if not ((is_labelled or job.queued) and lookups.is_served(KUEUE, "Workload")):
        return None
    entries = lookups.queue_entries(job.namespace)
    uids = {job.uid, *(pod.uid for pod in pods), *(pod.owner.uid for pod in pods if pod.owner)}
    if of_job := [entry for entry in entries or () if uids.intersection(entry.job_uids)]:
        return next((_explain_entry(lookups, job.namespace, entry, gang) for entry in of_job if entry.waiting), None)
    return _explain_missing_entry(lookups, job, gang, entries is None) if is_labelled else None


def _explain_missing_entry(lookups: Lookups, job: Job, gang: Sequence[PodSet], unread: bool) -> Explanation | None:
    if not (job.queued or job.status is Status.SUSPENDED):  # Kueue holds a job by suspending it or gating its pods.
        return None
    missing = "Its Workload could not be read" if unread else "It has no Workload yet"
    held = queued(
        f"Held for Kueue's queue {job.queue}. {missing}.", _LOCAL_QUEUES, "-n", job.namespace, job.queue or ""
    )
    return with_headroom(held, ask_queue(lookups, job.namespace, gang, job.queue or ""))


def _explain_entry(lookups: Lookups, namespace: str, entry: QueueEntry, gang: Sequence[PodSet]) -> Explanation:
    target = (_WORKLOADS, "-n", namespace, entry.name)
    if not entry.active:
        activate = kubectl("patch", *target, "--type=merge", "-p", '{"spec":{"active":true}}')
        summary = f"Its Workload {entry.name} is deactivated, so Kueue will not admit it."
        return Explanation(cause=Cause.SUSPENDED, summary=summary, next_steps=(activate,))
    evidence = [Evidence(source="queue", text=entry.reason, time=entry.since)]
    if entry.has_quota:
        summary = f"Kueue's queue {entry.queue} has reserved its quota, but has not admitted it."
        return queued(summary, *target, evidence=evidence)
    position = lookups.queue_position(namespace, entry)
    where = "" if position is None else f", at position {position} of its ClusterQueue"
    explanation = queued(f"In Kueue's queue {entry.queue}{where}.", *target, evidence=evidence)
    return with_headroom(explanation, ask_queue(lookups, namespace, gang, entry.queue or ""))


def queue_limits(lookups: Lookups, namespace: str) -> Admission:
    """List the limits of all of a namespace's LocalQueues."""
    if (local_queues := lookups.local_queues(namespace)) is None:
        return Admission(unchecked=("the namespace's LocalQueues could not be read",))
    cluster_queues = lookups.cluster_queues() if local_queues else []
    return replace(combine(_check(namespace, local, cluster_queues, ()) for local in local_queues), obstacle=None)


def ask_queue(lookups: Lookups, namespace: str, gang: Sequence[PodSet], name: str) -> Admission:
    if not lookups.is_served(KUEUE, "LocalQueue"):
        return Admission(unchecked=(f"no queueing system was found for queue {name}",))
    if (local_queues := lookups.local_queues(namespace)) is None:
        return Admission(unchecked=(f"queue {name} could not be read",))
    if local := next((queue for queue in local_queues if queue.name == name), None):
        return _check(namespace, local, lookups.cluster_queues(), gang)
    return Admission(obstacle=queued(f"Queue {name} does not exist.", _LOCAL_QUEUES, "-n", namespace))


def with_flavors_unchecked(placement: Placement, lookups: Lookups, has_taints: bool) -> Placement:
    """Allow for the node labels and tolerations that a flavor adds to the pods that Kueue admits."""
    flavors = lookups.flavors()
    may_tolerate = flavors is None or any(flavor.adds_tolerations for flavor in flavors)
    if not (may_tolerate or any(flavor.adds_node_labels for flavor in flavors or ())):
        return placement
    return replace(
        placement,
        obstacle=None if may_tolerate and has_taints else placement.obstacle,
        unchecked=(*placement.unchecked, "the node labels and tolerations of Kueue's flavors are not modelled"),
    )


def _check(
    namespace: str, local: LocalQueue, cluster_queues: Sequence[ClusterQueue] | None, gang: Sequence[PodSet]
) -> Admission:
    """Hold the gang against a LocalQueue, whose limits are those of its ClusterQueue."""
    problem = local.stopped and f"LocalQueue {local.name} {local.stopped}."
    if cluster_queues is None:
        admission = Admission(unchecked=() if problem else (_limits_unread(local),))
    elif cluster := next((queue for queue in cluster_queues if queue.name == local.cluster_queue), None):
        assignment = _FlavorAssignment(local.name, cluster, cluster_queues)
        problem = f"ClusterQueue {cluster.name} {cluster.stopped}." if cluster.stopped else problem
        problem = problem or (assignment.assign(gang) if gang else None)
        admission = Admission(quotas=tuple(assignment.quotas.values()), unchecked=tuple(assignment.unchecked))
    else:
        problem = f"LocalQueue {local.name} points to ClusterQueue {local.cluster_queue}, which does not exist."
        admission = Admission()
    obstacle = queued(problem, _LOCAL_QUEUES, "-n", namespace, local.name) if problem else None
    return combine([admission, Admission(obstacle=obstacle)])


def _limits_unread(local: LocalQueue) -> str:
    held = ", ".join(f"{number(used)} {resource}" for (_, resource), used in local.reserved.items() if "/" in resource)
    holds = f" (it holds {held})" if held else ""
    return f"the limits of queue {local.name}{holds} are in ClusterQueue {local.cluster_queue}, unreadable here"


class _FlavorAssignment:
    """Gives each pod set the first flavor that has room, as Kueue does, and notes what that leaves unchecked."""

    def __init__(self, local_name: str, cluster: ClusterQueue, cluster_queues: Sequence[ClusterQueue]) -> None:
        self._cluster = cluster
        self._peers = [peer for peer in cluster_queues if cluster.cohort and peer.cohort == cluster.cohort]
        self._assigned: dict[FlavorResource, float] = defaultdict(float)
        self._covered = {resource for _, resource in cluster.allowances}
        has_flavors = len(self._covered) < len(cluster.allowances)
        self.quotas = {
            (flavor, resource): Quota(
                kind="LocalQueue",
                name=f"{local_name}/{flavor}" if has_flavors else local_name,
                resource=resource,
                used=allowance.used,
                limit=allowance.nominal,
            )
            for (flavor, resource), allowance in cluster.allowances.items()
        }
        self.unchecked: list[str] = []

    def assign(self, gang: Sequence[PodSet]) -> str | None:
        """Return the obstacle, if there is one."""
        cluster, name = self._cluster, f"ClusterQueue {self._cluster.name}"
        requested = {resource for pods in gang for resource in pods.demand.requests}
        self.unchecked += [f"{name} has no quota for {resource}" for resource in sorted(requested - self._covered)]
        refusals = (self._assign(pods, flavors) for flavors in cluster.resource_groups for pods in gang)
        if refusal := next(filter(None, refusals), None):
            if not cluster.preempts:
                return f"{name} has no room: {refusal}."
            self.unchecked.append(f"{name} has no room: {refusal}, unless it preempts other jobs")
        elif cluster.pending and cluster.is_strict_fifo:
            self.unchecked.append(f"{name} admits in strict order, and has {pluralize(cluster.pending, 'job')} waiting")
        return None

    def _assign(self, pods: PodSet, flavors: dict[str, tuple[str, ...]]) -> str | None:
        """Assign a flavor of one resource group, or return why none has room."""
        options = [self._needs(pods, flavor, resources) for flavor, resources in flavors.items()]
        shortfalls = [self._shortfall(needs) for needs in options]
        if all(shortfalls):
            return "; ".join(filter(None, shortfalls))
        cluster = self._cluster
        if any(shortfalls):
            self.unchecked.append(
                f"only some flavors of ClusterQueue {cluster.name} have room, and they may not suit the pods"
            )
        needs = options[shortfalls.index(None)]
        self._assigned |= needs
        for key, needed in needs.items():
            if replace(self.quotas[key], limit=self.quotas[key].limit + self._cohort_spare(key)).is_exceeded_by(needed):
                self.unchecked.append(f"the queues of cohort {cluster.cohort} have too little {key[1]} to spare")
        return None

    def _needs(self, pods: PodSet, flavor: str, resources: Sequence[str]) -> dict[FlavorResource, float]:
        charges = {(flavor, resource): charge([pods], resource) for resource in resources}
        return {key: self._assigned[key] + amount for key, amount in charges.items() if amount}

    def _shortfall(self, needs: dict[FlavorResource, float]) -> str | None:
        borrowable = {key: self._cluster.allowances[key].borrowing_limit for key in needs}
        if not (over := [key for key in needs if self.quotas[key].is_exceeded_by(needs[key] - borrowable[key])]):
            return None
        key = max(over, key=lambda key: "/" in key[1])
        borrowing = f", and it may borrow only {number(borrowable[key])}" if borrowable[key] else ""
        return f"flavor {key[0]} has {self.quotas[key].shortfall(needs[key])}{borrowing}"

    def _cohort_spare(self, key: FlavorResource) -> float:
        """Return what the other queues of the cohort can lend. It is negative if they have borrowed from this one."""
        allowances = filter(None, (peer.allowances.get(key) for peer in self._peers if peer is not self._cluster))
        return sum(min(allowance.nominal - allowance.used, allowance.lending_limit) for allowance in allowances)
