"""Follows a waiting job through its queue, quota, gates, the nodes and the kubelet, to the first obstacle."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.discovery.kinds import KINDS
from kubectl_gputop.discovery.pod_sets import concurrent
from kubectl_gputop.failures.startup import explain_startup, has_crashed
from kubectl_gputop.model.cluster import ClusterState
from kubectl_gputop.model.control_plane_messages import refusing_quota
from kubectl_gputop.model.demands import UNREAD, Demand
from kubectl_gputop.model.events import latest_refusal, refusal_in
from kubectl_gputop.model.explanations import Cause, Evidence, Explanation, kubectl
from kubectl_gputop.model.jobs import Instance, Job, Status
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.pods import PodSet
from kubectl_gputop.model.queues import KAI, VOLCANO, PodGroup
from kubectl_gputop.model.scheduling import Admission, Placement
from kubectl_gputop.model.units import duration, join_truncated, pluralize
from kubectl_gputop.scheduling import kai, volcano
from kubectl_gputop.scheduling.blockers import with_blockers
from kubectl_gputop.scheduling.kueue import waiting as kueue
from kubectl_gputop.scheduling.placement import place_gang, without_pods
from kubectl_gputop.scheduling.quotas import ask_quotas
from kubectl_gputop.scheduling.schedulers import explain_refusal, scheduler_words

_GROUP_UNREAD = "its PodGroup could not be read"
_SPEC_UNREAD = "its spec could not be read, so it may need more pods than exist"


def explain_wait(snapshot: Snapshot, lookups: Lookups, job: Job) -> Explanation | None:
    """Return None for a job that waits for nothing, or only for its next attempt after a crash."""
    if deactivated := kueue.explain_deactivation(snapshot, job):
        return deactivated
    unscheduled = [PodSet("", 1, pod.gpu_request, pod.demand) for pod in job.unscheduled_pods()]
    if job.status is Status.RUNNING and not unscheduled:
        return explain_startup(lookups, job)
    uncreated = _uncreated_pods(job)
    gang = [*unscheduled, *(uncreated or ())]
    groups = _pod_groups(lookups, job, gang)
    explanation = _first_obstacle(snapshot, lookups, job, gang, groups, is_whole=uncreated is not None)
    if explanation is None or (explanation.cause == Cause.STARTING and explanation.node):
        return explanation
    waited = f" {duration(snapshot.now - job.waiting_since)}" if job.waiting_since else ""
    wanted = f" for {_in_words(gang)}" if gang else ""
    quotes = [] if job.queued else scheduler_words(lookups, job, groups or ())
    return replace(
        explanation,
        summary=f"Waiting{waited}{wanted}. {explanation.summary}",
        evidence=tuple({fact.text: fact for fact in (*quotes, *explanation.evidence)}.values()),
    )


def _uncreated_pods(job: Job) -> list[PodSet] | None:
    """Return the pods that the spec asks for and that do not exist, or None if the spec does not tell."""
    if job.status is Status.RUNNING:
        return []
    if job.pod_sets is None or any(pods.demand is UNREAD for pods in job.pod_sets):
        return None
    adapter, missing = KINDS.get((job.kind.group, job.kind.kind)), concurrent(job.pod_sets)
    gone = ("Failed", "Succeeded") if adapter and adapter.replaces_pods else ("Failed",)
    for instance in job.instances:
        if instance.pod.phase not in gone and (position := _pod_set_of(instance, missing)) is not None:
            missing[position] = replace(missing[position], count=missing[position].count - 1)
    return [pods for pods in missing if pods.count > 0]


def _pod_set_of(instance: Instance, missing: Sequence[PodSet]) -> int | None:
    """Return the position of the pod set that an instance fills: by its role, or else by its GPUs."""
    positions = range(len(missing))
    by_role = [position for position in positions if missing[position].role == instance.role]
    by_gpus = [
        position for position in positions if missing[position].gpu_request.amount == instance.pod.gpu_request.amount
    ]
    candidates = by_role or by_gpus or ([0] if len(missing) == 1 else [])
    return next((position for position in candidates if missing[position].count > 0), None)


def _first_obstacle(
    snapshot: Snapshot,
    lookups: Lookups,
    job: Job,
    gang: Sequence[PodSet],
    groups: list[PodGroup] | None,
    is_whole: bool,
) -> Explanation | None:
    if held := kueue.explain_wait(snapshot, lookups, job, gang) or _held_back(lookups, job, gang, groups or ()):
        return held
    has_templates = any(pods.demand.is_template for pods in gang)
    quotas = ask_quotas(lookups, job.namespace, gang) if has_templates else Admission()
    refusal = _refusal(lookups, job, quotas) if has_templates or not is_whole else None
    if obstacle := refusal or _gated(job):
        return obstacle
    if not job.unscheduled_pods() and ((starting := explain_startup(lookups, job)) or has_crashed(job)):
        return starting
    placement = _placement(snapshot.cluster, lookups, job, gang)
    explanation = explain_refusal(lookups, job, groups, placement.obstacle, snapshot.now)
    unchecked = [*([] if is_whole else [_SPEC_UNREAD]), *([_GROUP_UNREAD] if groups is None else [])]
    explanation = explanation or _unexplained(job, [*unchecked, *quotas.unchecked, *placement.unchecked])
    return replace(explanation, next_steps=explanation.next_steps or (_describe_command(job),))


def _held_back(lookups: Lookups, job: Job, gang: Sequence[PodSet], groups: Sequence[PodGroup]) -> Explanation | None:
    """Return the suspension, or the queue of Volcano or KAI, that holds the job."""
    if job.status is Status.SUSPENDED:
        summary = "It is suspended, and starts no pods until it is resumed."
        return Explanation(cause=Cause.SUSPENDED, summary=summary, next_steps=(_describe_command(job),))
    explain = {VOLCANO: volcano.explain_queue, KAI: kai.explain_queue}
    return next(filter(None, (explain[group.api_group](lookups, job.namespace, group, gang) for group in groups)), None)


def _placement(cluster: ClusterState, lookups: Lookups, job: Job, gang: Sequence[PodSet]) -> Placement:
    if not gang:
        return Placement()
    lookups.warn(*cluster.capacity.warnings)
    placement = with_blockers(place_gang(gang, cluster.capacity), gang, cluster, lookups)
    if not (placement.obstacle and job.kind.kind == "Deployment"):
        return placement
    new_owners = {pod.owner for pod in job.unscheduled_pods()}
    old_pods = [pod for pod in job.allocated_pods() if pod.owner not in new_owners]
    if not (new_owners and old_pods) or place_gang(gang[:1], without_pods(cluster.capacity, old_pods)).obstacle:
        return placement
    summary = (
        f"{placement.obstacle.summary} The rollout waits for itself: its old pod {old_pods[0].name} holds GPUs that "
        "the new one needs. Use the strategy Recreate, or maxSurge 0."
    )
    return replace(placement, obstacle=replace(placement.obstacle, summary=summary))


def _pod_groups(lookups: Lookups, job: Job, gang: Sequence[PodSet]) -> list[PodGroup] | None:
    """Return the job's groups in Volcano and KAI, or None if it has none that could be read."""
    has_own_scheduler = any(pods.demand.scheduler_name != Demand().scheduler_name for pods in gang)
    if job.status is Status.SUSPENDED or not (has_own_scheduler or job.kind.group == "batch.volcano.sh"):
        return []
    lists = [lookups.pod_groups(api_group, job.namespace) for api_group in (VOLCANO, KAI)]
    groups = [group for groups in lists for group in groups or () if _is_group_of(group, job, gang)]
    return groups or (None if None in lists else [])


def _is_group_of(group: PodGroup, job: Job, gang: Sequence[PodSet]) -> bool:
    return job.uid in group.owner_uids or any(group.name in pods.demand.pod_groups for pods in gang)


def _refusal(lookups: Lookups, job: Job, quotas: Admission) -> Explanation | None:
    """Explain why the API server refuses the job's pods, by its own words and our sums of the quotas."""
    if not (event := latest_refusal(job, lookups.events(job.namespace) or ())):
        return quotas.obstacle
    evidence = (Evidence(source="event", text=event.message, time=event.time),)
    if quotas.obstacle:
        return replace(quotas.obstacle, evidence=(*quotas.obstacle.evidence, *evidence))
    if not (quota := refusing_quota(event.message)):
        summary = f"The API server refuses to create its pods: {refusal_in(event).rstrip('.')}."
        step = _describe_command(job)
        return Explanation(cause=Cause.STARTING, summary=summary, evidence=evidence, next_steps=(step,))
    has_room = quotas.quotas and not quotas.unchecked
    outlook = " It has room now, so the controller's next attempt may succeed." if has_room else ""
    step = kubectl("describe", "resourcequota", "-n", job.namespace, quota)
    summary = f"Its pods were refused by quota {quota}.{outlook}"
    return Explanation(cause=Cause.QUOTA, summary=summary, evidence=evidence, next_steps=(step,))


def _gated(job: Job) -> Explanation | None:
    if not (gated := [pod for pod in job.unscheduled_pods() if pod.demand.scheduling_gates]):
        return None
    gates = join_truncated(sorted({gate for pod in gated for gate in pod.demand.scheduling_gates}))
    summary = f"The scheduler skips {pluralize(len(gated), 'pod')} until these scheduling gates are removed: {gates}."
    return Explanation(cause=Cause.GATED, summary=summary, pod=gated[0].name, next_steps=(_describe_command(job),))


def _unexplained(job: Job, unchecked: Sequence[str]) -> Explanation:
    if job.unscheduled_pods():
        summary = "The scheduler has given no reason."
    else:
        summary = "Its controller has not created the pods" + (f": {job.reason.rstrip('.')}." if job.reason else ".")
    if unchecked:
        summary += f" Not checked: {'; '.join(dict.fromkeys(unchecked))}."
    return Explanation(cause=Cause.UNKNOWN, summary=summary)


def _in_words(gang: Sequence[PodSet]) -> str:
    """Return words such as `2 pods of 8 GPUs`."""
    pods_by_size: Counter[str] = Counter()
    for pods in gang:
        amount = pods.gpu_request.amount
        size = pluralize(amount.gpus, "GPU") if amount.gpus else pluralize(amount.shares, "GPU share")
        pods_by_size[f" of {size}" if amount.gpus or amount.shares else ""] += pods.count
    return " and ".join(pluralize(count, "pod") + size for size, count in pods_by_size.items())


def _describe_command(job: Job) -> str:
    pods = job.unscheduled_pods()
    return kubectl("describe", "-n", job.namespace, f"pod/{pods[0].name}" if pods else job.full_name)
