"""Follows a waiting job through its queue, quota, gates, the nodes and the kubelet, to the first obstacle."""

import shlex
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.collect.lookups import Lookups
from kubectl_gputop.commands.admission import ask_quotas
from kubectl_gputop.commands.job_demands import owed_demands, unscheduled_demands, unscheduled_pods
from kubectl_gputop.commands.placement import place
from kubectl_gputop.commands.queueing import ask_queues
from kubectl_gputop.discovery.api_types import dig
from kubectl_gputop.discovery.control_plane_messages import refusing_quota, says_no_node_matches, without_preemption
from kubectl_gputop.failures.startup import explain_startup, has_crashed, starting_instances
from kubectl_gputop.metrics.source import MetricsSource
from kubectl_gputop.model.events import latest_refusal
from kubectl_gputop.model.explanations import Cause, Evidence, Explanation
from kubectl_gputop.model.jobs import Job, Status
from kubectl_gputop.model.scheduling import Admission, Demand, Placement
from kubectl_gputop.model.units import duration, join_truncated, pluralize


def explain_wait(snapshot: Snapshot, source: MetricsSource, lookups: Lookups, job: Job) -> Explanation | None:
    """Returns None for a job that waits for nothing, or only for its next attempt after a crash."""
    if job.status is Status.RUNNING and not unscheduled_pods(job):
        return _startup(lookups, job)
    unscheduled, owed = unscheduled_demands(lookups, job), owed_demands(lookups, job)
    demands = [*(unscheduled or ()), *(owed or ())]
    unchecked = ["its pods could not be read"] if unscheduled is None else []
    if owed is None:
        unchecked.append("its spec could not be read, so it may need more pods than exist")
    explanation = _first_obstacle(source, lookups, job, demands, unchecked)
    if explanation is None or (explanation.cause == Cause.STARTING and explanation.node):
        return explanation
    waited = f" {duration(snapshot.now - job.waiting_since)}" if job.waiting_since else ""
    wanted = f" for {_describe(lookups, demands)}" if demands else ""
    return replace(
        explanation,
        summary=f"Waiting{waited}{wanted}. {explanation.summary}",
        evidence=(*explanation.evidence, *_scheduler_evidence(job)),
    )


def _first_obstacle(
    source: MetricsSource, lookups: Lookups, job: Job, demands: Sequence[Demand], unchecked: list[str]
) -> Explanation | None:
    queues = ask_queues(lookups, job, demands)
    if queues.obstacle:
        return queues.obstacle
    if job.status is Status.SUSPENDED:
        summary = "It is suspended, and starts no pods until it is resumed."
        return Explanation(cause=Cause.SUSPENDED, summary=summary, next_steps=(_describe_command(job),))
    has_templates = any(demand.is_template for demand in demands)
    quotas = ask_quotas(lookups, job.namespace, demands) if has_templates else Admission()
    if (has_templates or unchecked) and (refusal := _refusal(lookups, job, quotas)):
        return refusal
    if gated := _gated(job, demands):
        return gated
    if not unscheduled_pods(job):
        if starting := _startup(lookups, job):
            return starting
        if has_crashed(job):
            return None
    placement = place(lookups, source, demands) if demands else Placement()
    if placement.obstacle and placement.obstacle.cause != Cause.UNKNOWN:
        return replace(placement.obstacle, next_steps=placement.obstacle.next_steps or (_describe_command(job),))
    return _unexplained(job, [*unchecked, *queues.unchecked, *quotas.unchecked, *placement.unchecked])


def _startup(lookups: Lookups, job: Job) -> Explanation | None:
    if not starting_instances(job):
        return None
    return explain_startup(job, lookups.events(job.namespace, fieldSelector="involvedObject.kind=Pod"))


def _refusal(lookups: Lookups, job: Job, quotas: Admission) -> Explanation | None:
    """A refused pod never exists. Its only trace is an Event on its direct owner, which lasts an hour."""
    if not (event := latest_refusal(job, lookups.events(job.namespace, fieldSelector="type=Warning") or ())):
        return quotas.obstacle
    evidence = (Evidence(source="event", text=event.message, time=event.time),)
    if quotas.obstacle:
        return replace(quotas.obstacle, evidence=(*quotas.obstacle.evidence, *evidence))
    if not (quota := refusing_quota(event.message)):
        summary = "The API server refuses to create its pods."
        return Explanation(
            cause=Cause.STARTING, summary=summary, evidence=evidence, next_steps=(_describe_command(job),)
        )
    has_room = quotas.quotas and not quotas.unchecked
    outlook = " It has room now, so the controller's next attempt may succeed." if has_room else ""
    step = shlex.join(["kubectl", "describe", "resourcequota", "-n", job.namespace, quota])
    summary = f"Its pods were refused by quota {quota}.{outlook}"
    return Explanation(cause=Cause.QUOTA, summary=summary, evidence=evidence, next_steps=(step,))


def _gated(job: Job, demands: Sequence[Demand]) -> Explanation | None:
    gated = [demand for demand in demands if not demand.is_template and demand.spec.get("schedulingGates")]
    if not gated:
        return None
    gates = sorted({gate["name"] for demand in gated for gate in demand.spec["schedulingGates"]})
    return Explanation(
        cause=Cause.GATED,
        summary=f"The scheduler skips {pluralize(len(gated), 'pod')} until these scheduling gates are removed: "
        f"{join_truncated(gates)}.",
        pod=dig(gated[0].metadata, "name"),
        next_steps=(_describe_command(job),),
    )


def _unexplained(job: Job, unchecked: Sequence[str]) -> Explanation:
    pods = unscheduled_pods(job)
    cause, summary = Cause.UNKNOWN, "No obstacle was found."
    if any(says_no_node_matches(pod.reason or "") for pod in pods):
        cause, summary = (
            Cause.NO_MATCHING_NODE,
            "The scheduler says that taints, cordons or selectors rule out every node.",
        )
    elif not pods:
        summary = "No obstacle was found, but its controller has not created the pods."
    if unchecked:
        summary += f" Not checked: {'; '.join(dict.fromkeys(unchecked))}."
    return Explanation(cause=cause, summary=summary, next_steps=(_describe_command(job),))


def _scheduler_evidence(job: Job) -> list[Evidence]:
    """Each distinct message is quoted once, with the first pod that has it."""
    evidence: dict[str, Evidence] = {}
    for pod in unscheduled_pods(job):
        if text := without_preemption(pod.reason or ""):
            evidence.setdefault(text, Evidence(source="scheduler", text=text, pod=pod.name))
    return list(evidence.values())


def _describe(lookups: Lookups, demands: Sequence[Demand]) -> str:
    """Returns words such as `2 pods of 8 GPUs`."""
    pods_by_size: Counter[str] = Counter()
    for demand in demands:
        amount = lookups.resources.request_of_template({"spec": demand.spec, "metadata": demand.metadata}).amount
        size = pluralize(amount.gpus, "GPU") if amount.gpus else pluralize(amount.shares, "GPU share")
        pods_by_size[f" of {size}" if amount.gpus or amount.shares else ""] += demand.count
    return " and ".join(pluralize(count, "pod") + size for size, count in pods_by_size.items())


def _describe_command(job: Job) -> str:
    pods = unscheduled_pods(job)
    return shlex.join(["kubectl", "describe", "-n", job.namespace, f"pod/{pods[0].name}" if pods else job.full_name])
