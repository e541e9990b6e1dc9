"""Follows a waiting job through its queue, quota, gates, the nodes and the kubelet, to the first obstacle."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.discovery.control_plane_messages import refusing_quota, says_no_node_matches
from kubectl_gputop.discovery.kinds import KINDS
from kubectl_gputop.discovery.pod_sets import concurrent
from kubectl_gputop.failures.startup import explain_startup, has_crashed
from kubectl_gputop.model.cluster import ClusterState
from kubectl_gputop.model.demands import UNREAD, Demand
from kubectl_gputop.model.events import latest_refusal
from kubectl_gputop.model.explanations import Cause, Evidence, Explanation, kubectl
from kubectl_gputop.model.jobs import Instance, Job, Status
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.pods import PodSet
from kubectl_gputop.model.queues import KAI, VOLCANO, PodGroup
from kubectl_gputop.model.scheduling import Admission, Placement
from kubectl_gputop.model.units import duration, join_truncated, pluralize
from kubectl_gputop.scheduling import kai, kueue, volcano
from kubectl_gputop.scheduling.blockers import with_blockers
from kubectl_gputop.scheduling.placement import place_gang
from kubectl_gputop.scheduling.quotas import ask_quotas

_SPEC_UNREAD = "its spec could not be read, so it may need more pods than exist"


def explain_wait(snapshot: Snapshot, lookups: Lookups, job: Job) -> Explanation | None:
    """Return None for a job that waits for nothing, or only for its next attempt after a crash."""
    unscheduled = [PodSet("", 1, pod.gpu_request, pod.demand) for pod in job.unscheduled_pods()]
    if job.status is Status.RUNNING and not unscheduled:
        return explain_startup(lookups, job)
    uncreated = _uncreated_pods(job)
    gang = [*unscheduled, *(uncreated or ())]
    explanation = _first_obstacle(snapshot.cluster, lookups, job, gang, is_whole=uncreated is not None)
    if explanation is None or (explanation.cause == Cause.STARTING and explanation.node):
        return explanation
    waited = f" {duration(snapshot.now - job.waiting_since)}" if job.waiting_since else ""
    wanted = f" for {_in_words(gang)}" if gang else ""
    return replace(
        explanation,
        summary=f"Waiting{waited}{wanted}. {explanation.summary}",
        evidence=(*explanation.evidence, *_scheduler_evidence(job)),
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
    cluster: ClusterState, lookups: Lookups, job: Job, gang: Sequence[PodSet], is_whole: bool
) -> Explanation | None:
    admission = _admission(lookups, job, gang, is_whole)
    if obstacle := admission.obstacle or _gated(job):
        return obstacle
    if not job.unscheduled_pods() and ((starting := explain_startup(lookups, job)) or has_crashed(job)):
        return starting
    placement = Placement()
    if gang:
        lookups.warn(*cluster.capacity.warnings)
        placement = with_blockers(place_gang(gang, cluster.capacity), gang, cluster, lookups)
    if placement.obstacle:
        return replace(placement.obstacle, next_steps=(_describe_command(job),))
    return _unexplained(job, [*([] if is_whole else [_SPEC_UNREAD]), *admission.unchecked, *placement.unchecked])


def _admission(lookups: Lookups, job: Job, gang: Sequence[PodSet], is_whole: bool) -> Admission:
    """Return what keeps the job's pods from being created: a queue, a suspension or the API server."""
    queues = _ask_queueing_systems(lookups, job, gang)
    if queues.obstacle:
        return queues
    if job.status is Status.SUSPENDED:
        summary = "It is suspended, and starts no pods until it is resumed."
        return Admission(
            obstacle=Explanation(cause=Cause.SUSPENDED, summary=summary, next_steps=(_describe_command(job),))
        )
    has_templates = any(pods.demand.is_template for pods in gang)
    quotas = ask_quotas(lookups, job.namespace, gang) if has_templates else Admission()
    refusal = _refusal(lookups, job, quotas) if has_templates or not is_whole else None
    return Admission(obstacle=refusal, unchecked=(*queues.unchecked, *quotas.unchecked))


def _ask_queueing_systems(lookups: Lookups, job: Job, gang: Sequence[PodSet]) -> Admission:
    """Find out whether Kueue, Volcano or KAI holds a job that exists."""
    if obstacle := kueue.explain_wait(lookups, job, gang):
        return Admission(obstacle=obstacle)
    has_own_scheduler = any(pods.demand.scheduler_name != Demand().scheduler_name for pods in gang)
    if job.status is Status.SUSPENDED or not (has_own_scheduler or job.kind.group == "batch.volcano.sh"):
        return Admission()
    unchecked = []
    for api_group, explain in ((VOLCANO, volcano.explain_wait), (KAI, kai.explain_wait)):
        groups = lookups.pod_groups(api_group, job.namespace)
        if groups is None:
            unchecked.append(f"its PodGroup in {api_group} could not be read")
        for group in groups or ():
            if _is_group_of(group, job, gang) and (obstacle := explain(lookups, job.namespace, group, gang)):
                return Admission(obstacle=obstacle)
    return Admission(unchecked=tuple(unchecked))


def _is_group_of(group: PodGroup, job: Job, gang: Sequence[PodSet]) -> bool:
    return job.uid in group.owner_uids or any(group.name in pods.demand.pod_groups for pods in gang)


def _refusal(lookups: Lookups, job: Job, quotas: Admission) -> Explanation | None:
    """Explain why the API server refuses the job's pods, by its own words and our sums of the quotas."""
    if not (event := latest_refusal(job, lookups.events(job.namespace, "type=Warning") or ())):
        return quotas.obstacle
    evidence = (Evidence(source="event", text=event.message, time=event.time),)
    if quotas.obstacle:
        return replace(quotas.obstacle, evidence=(*quotas.obstacle.evidence, *evidence))
    if not (quota := refusing_quota(event.message)):
        summary, step = "The API server refuses to create its pods.", _describe_command(job)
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
    pods = job.unscheduled_pods()
    cause, summary = Cause.UNKNOWN, "No obstacle was found."
    if any(says_no_node_matches(pod.reason or "") for pod in pods):
        cause = Cause.NO_MATCHING_NODE
        summary = "The scheduler says that taints, cordons or selectors rule out every node."
    elif not pods:
        summary = "No obstacle was found, but its controller has not created the pods."
    if unchecked:
        summary += f" Not checked: {'; '.join(dict.fromkeys(unchecked))}."
    return Explanation(cause=cause, summary=summary, next_steps=(_describe_command(job),))


def _scheduler_evidence(job: Job) -> list[Evidence]:
    """Quote each distinct message once, with the first pod that has it."""
    evidence: dict[str, Evidence] = {}
    for pod in job.unscheduled_pods():
        if pod.reason:
            evidence.setdefault(pod.reason, Evidence(source="scheduler", text=pod.reason, pod=pod.name))
    return list(evidence.values())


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
