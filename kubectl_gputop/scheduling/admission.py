"""Takes new workloads through their queues and the namespaces' quotas, as the cluster would."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from kubectl_gputop.discovery.api_types import dig
from kubectl_gputop.discovery.pod_sets import concurrent
from kubectl_gputop.model.cluster import ClusterState
from kubectl_gputop.model.demands import Demand
from kubectl_gputop.model.explanations import Cause, Explanation
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.pods import PodSet
from kubectl_gputop.model.queues import KAI_LABEL
from kubectl_gputop.model.scheduling import Admission, cannot_tell, combine
from kubectl_gputop.scheduling import kai, volcano
from kubectl_gputop.scheduling.kueue import submissions as kueue
from kubectl_gputop.scheduling.kueue.admission import KueueModel, QueueRequest
from kubectl_gputop.scheduling.placement import place_gang
from kubectl_gputop.scheduling.quotas import ask_quotas
from kubectl_gputop.scheduling.submissions import Submission

_VOLCANO_JOB = ("batch.volcano.sh", "Job")
_VOLCANO_JOB_FIELDS = {
    *("tasks", "queue", "minAvailable", "schedulerName", "plugins", "policies", "maxRetry", "minSuccess"),
    *("ttlSecondsAfterFinished", "runningEstimate"),
}
# KAI does not preempt what serves or is interactive, unless its priority class says otherwise.
_SERVING_KINDS = ("Deployment", "StatefulSet", "Notebook", "LeaderWorkerSet")


def namespace_limits(lookups: Lookups, cluster: ClusterState, namespace: str) -> Admission:
    return combine([KueueModel(lookups, cluster).limits(namespace), ask_quotas(lookups, namespace, ())])


def admit_pods(lookups: Lookups, cluster: ClusterState, namespace: str, gang: Sequence[PodSet]) -> Admission:
    """Admit a job that names no queue. Kueue gives it to the queue `default`; without that, each queue is tried."""
    local_queues = lookups.local_queues(namespace)
    names = [queue.name for queue in local_queues or ()]
    verdicts = [
        KueueModel(lookups, cluster).admit(QueueRequest(namespace=namespace, queue=name, gang=gang))
        for name in ([kueue.DEFAULT_QUEUE] if kueue.DEFAULT_QUEUE in names else names)
    ]

    def distance(verdict: Admission) -> tuple[bool, ...]:
        lacks_room = len(verdicts) > 1 and place_gang(verdict.gang, cluster.capacity).obstacle
        return bool(verdict.obstacle), bool(verdict.victims), bool(lacks_room), bool(verdict.unchecked)

    best = min(verdicts, key=distance, default=Admission(gang=tuple(gang)))
    if local_queues is None:
        best = cannot_tell("the namespace's LocalQueues could not be read", gang)
    elif best.obstacle and kueue.DEFAULT_QUEUE not in names:
        refusal = best.obstacle.summary.rstrip(".")
        clause = f"it starts only if it may bypass Kueue, since no queue would admit it ({refusal})"
        best = replace(best, obstacle=None, unchecked=(clause,))
    return combine([best, _ask_quotas(lookups, namespace, best)])


def admit_submissions(lookups: Lookups, cluster: ClusterState, submissions: Sequence[Submission]) -> Admission:
    model, by_namespace = KueueModel(lookups, cluster), defaultdict(list)
    by_queue: dict[object, list[PodSet]] = defaultdict(list)
    for submission in kueue.with_groups_joined(submissions):
        admission = _ask_kueue(model, lookups, submission)
        gang = _least_gang(submission, concurrent(admission.gang), cluster)
        admission = combine(
            [replace(admission, gang=()), gang, _ask_scheduler(lookups, submission, gang.gang, by_queue)]
        )
        by_namespace[submission.namespace or ""].append(admission)
    verdicts = {namespace: combine(parts) for namespace, parts in by_namespace.items()}
    return combine([*verdicts.values(), *(_ask_quotas(lookups, *entry) for entry in verdicts.items())])


def _ask_quotas(lookups: Lookups, namespace: str, queued: Admission) -> Admission:
    quotas = ask_quotas(lookups, namespace, queued.gang)
    if quotas.obstacle and any(victim.namespace == namespace for victim in queued.victims):
        return replace(
            quotas, obstacle=None, unchecked=("a ResourceQuota has room only if the preempted jobs free enough",)
        )
    return quotas


def _ask_kueue(model: KueueModel, lookups: Lookups, submission: Submission) -> Admission:
    """Return what Kueue does with a workload, or what holds one that it does not resume."""
    if (gang := submission.pod_sets) is None:
        return Admission(unchecked=(f"the pods of {submission.name} cannot be worked out from its spec",))
    if submission.is_paused:
        return Admission(
            obstacle=Explanation(cause=Cause.SUSPENDED, summary=f"{submission.name} is paused."), gang=gang
        )
    local_queues = lookups.local_queues(submission.namespace or "")
    has_default = any(queue.name == kueue.DEFAULT_QUEUE for queue in local_queues or ())
    queue = kueue.queue_of(submission, has_default)
    if local_queues is None and not queue:
        return cannot_tell("the namespace's LocalQueues could not be read, and one called default would take it", gang)
    if submission.is_suspended and not kueue.manages_object(submission, has_default):
        summary = f"{submission.name} is suspended, and names no queue that would resume it."
        return Admission(obstacle=Explanation(cause=Cause.SUSPENDED, summary=summary), gang=gang)
    if any(not (queue and gate.startswith("kueue.")) for pods in gang for gate in pods.demand.scheduling_gates):
        summary = f"The pods of {submission.name} have scheduling gates, and wait until those are removed."
        return Admission(obstacle=Explanation(cause=Cause.GATED, summary=summary), gang=gang)
    return kueue.ask_queue(model, lookups, submission, queue, has_default) if queue else Admission(gang=gang)


def _least_gang(submission: Submission, gang: Sequence[PodSet], cluster: ClusterState) -> Admission:
    """Return the pods that must start together. With `minAvailable`, the last of them may come later."""
    spec, total = submission.manifest.get("spec"), sum(pods.count for pods in gang)
    least = dig(spec, "minAvailable") or dig(spec, "runPolicy", "schedulingPolicy", "minAvailable")
    if isinstance(least, int) and least > total:
        summary = f"Its minAvailable is {least}, and it has only {total} pods."
        return Admission(obstacle=Explanation(cause=Cause.REFUSED, summary=summary), gang=tuple(gang))
    if not (isinstance(least, int) and 0 < least < total):
        return Admission(gang=tuple(gang))
    first, remaining = [], least
    for pods in gang:
        first += [replace(pods, count=min(remaining, pods.count))] if remaining > 0 else []
        remaining -= pods.count
    # Other pods than the first might fit.
    is_open = len(gang) > 1 and place_gang(first, cluster.capacity).obstacle is not None
    remark = f"It starts with {least} of its {total} pods (minAvailable)."
    return Admission(gang=tuple(first), remarks=(remark,), may_find_room=is_open)


def _ask_scheduler(
    lookups: Lookups, submission: Submission, gang: Sequence[PodSet], by_queue: dict[object, list[PodSet]]
) -> Admission:
    """Ask the queue of a scheduler that has queues. `by_queue` collects what the file has asked of each."""
    spec, default = submission.manifest.get("spec"), Demand().scheduler_name
    of_job = dig(spec, "schedulerName", default=volcano.SCHEDULER) if submission.kind == _VOLCANO_JOB else default
    scheduler = next((pods.demand.scheduler_name for pods in gang if pods.demand.scheduler_name != default), of_job)
    if scheduler == kai.SCHEDULER:
        return replace(_ask_kai(lookups, submission, gang, by_queue), gang=())
    if scheduler == volcano.SCHEDULER:
        return replace(_ask_volcano(lookups, submission, gang, by_queue), gang=())
    if scheduler != default:
        return cannot_tell(f"the scheduler {scheduler} is not modelled", ())
    if (
        dig(spec, "runPolicy", "schedulingPolicy", "queue")
        and _ask_volcano(lookups, submission, gang, by_queue).obstacle
    ):
        return Admission(unchecked=("its queue would hold it, if the operator gives its pods to Volcano",))
    return Admission()


def _ask_volcano(
    lookups: Lookups, submission: Submission, gang: Sequence[PodSet], by_queue: dict[object, list[PodSet]]
) -> Admission:
    if any(pods.demand.pod_groups for pods in gang):
        return cannot_tell("the queue and the size of its own PodGroup are not modelled", ())
    spec, annotations = submission.manifest["spec"], submission.own("annotations") | submission.of_pods("annotations")
    declared = spec.get("queue") or dig(spec, "runPolicy", "schedulingPolicy", "queue")
    name = str(declared or annotations.get(volcano.QUEUE_ANNOTATION, "default"))
    by_queue[volcano.SCHEDULER, name] += gang
    unknown = sorted(spec.keys() - _VOLCANO_JOB_FIELDS) if submission.kind == _VOLCANO_JOB else []
    unchecked = Admission(unchecked=tuple(f"a Volcano Job's {field} is not modelled" for field in unknown))
    return combine([volcano.ask_queue(lookups, by_queue[volcano.SCHEDULER, name], name), unchecked])


def _ask_kai(
    lookups: Lookups, submission: Submission, gang: Sequence[PodSet], by_queue: dict[object, list[PodSet]]
) -> Admission:
    labels = submission.of_pods("labels") | submission.own("labels")
    name, classes = labels.get(KAI_LABEL, kai.DEFAULT_QUEUE), {pods.demand.priority_class for pods in gang}
    is_preemptible = classes == {"train"} or (classes == {None} and submission.kind[1] not in _SERVING_KINDS)
    by_queue[kai.SCHEDULER, name] += gang
    keys = (*labels, *submission.own("annotations"), *submission.of_pods("annotations"))
    unknown = [key for key in keys if key.startswith("kai.scheduler/") and key != KAI_LABEL]
    unchecked = Admission(unchecked=tuple(f"{key} is not modelled" for key in unknown))
    return combine([kai.ask_queue(lookups, by_queue[kai.SCHEDULER, name], name, is_preemptible), unchecked])
