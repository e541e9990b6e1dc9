"""Why KAI holds a job, and whether its queue has room."""

from collections.abc import Iterator, Mapping, Sequence

from kubectl_gputop.model.amounts import Amounts
from kubectl_gputop.model.explanations import Evidence, Explanation
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.pods import PodSet
from kubectl_gputop.model.queues import KAI, KaiQueue, PodGroup
from kubectl_gputop.model.scheduling import Admission, Quota, cannot_tell, queued
from kubectl_gputop.scheduling.quotas import charge

SCHEDULER = "kai-scheduler"
DEFAULT_QUEUE = "default-queue"
_QUEUE_REASONS = ("OverLimit", "NonPreemptibleOverQuota", "QueueDoesNotExist")


def explain_queue(lookups: Lookups, namespace: str, group: PodGroup, gang: Sequence[PodSet]) -> Explanation | None:
    for reason, message in reversed(group.refusals):
        if reason in _QUEUE_REASONS:
            summary = f"In KAI's queue {group.queue}, which holds it back: {reason}."
            evidence = [Evidence(source="queue", text=message or reason)]
            return queued(summary, f"podgroups.{KAI}", "-n", namespace, group.name, evidence=evidence)
    return None


def ask_queue(lookups: Lookups, gang: Sequence[PodSet], name: str, is_preemptible: bool) -> Admission:
    """Hold the gang against a queue and its parents. `is_preemptible` is false if that is not known."""
    if not lookups.is_served(KAI, "Queue") or (listed := lookups.kai_queues()) is None:
        return cannot_tell(f"KAI's queue {name} could not be read", gang)
    lineage = list(_lineage({queue.name: queue for queue in listed}, name))
    problem = next(filter(None, (_shortfall(queue, queue.limit, gang) for queue in lineage)), None)
    if problem or not lineage:
        summary = f"{problem}." if problem else f"Queue {name} does not exist."
        return Admission(obstacle=queued(summary, f"queues.{KAI}"), gang=tuple(gang))
    if lineage[-1].parent or any(queue.parent == name for queue in listed):
        return cannot_tell(f"KAI's queue {name} has queues below it, or a parent that does not exist", gang)
    is_over_quota = any(_shortfall(queue, queue.quota, gang) for queue in lineage)
    over_quota = f"it exceeds the quota of KAI's queue {name}, which only a preemptible job may"
    return Admission(
        gang=tuple(gang),
        unchecked=(over_quota,) if is_over_quota and not is_preemptible else (),
        may_find_room=True,  # KAI reclaims, preempts, and moves pods together.
        remarks=(f"KAI's queue {name} has room for it.",),
    )


def _lineage(queues: Mapping[str, KaiQueue], name: str) -> Iterator[KaiQueue]:
    unvisited = dict(queues)
    while queue := unvisited.pop(name, None):
        yield queue
        name = queue.parent or ""


def _shortfall(queue: KaiQueue, limits: Amounts, gang: Sequence[PodSet]) -> str | None:
    gpus = sum(pods.count * (pods.gpu_request.amount.gpus + pods.gpu_request.amount.shares) for pods in gang)
    for resource, limit in limits.items():
        used = queue.allocated.get(resource, 0)
        quota = Quota(kind="Queue", name=queue.name, resource=resource, used=used, limit=limit)
        if quota.is_exceeded_by(needed := gpus if resource == "gpu" else charge(gang, resource)):
            return f"Queue {queue.name} has {quota.shortfall(needed)}"
    return None
