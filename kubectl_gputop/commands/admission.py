"""Asks a namespace's quotas and queues whether they would admit some pods."""

from collections.abc import Sequence

from kubectl_gputop.collect.informer_factory import KindKey
from kubectl_gputop.collect.lookups import Lookups
from kubectl_gputop.discovery.api_types import Unstructured
from kubectl_gputop.discovery.queue_quotas import KUEUE, VOLCANO, check_local_queue, check_volcano_queue, queued
from kubectl_gputop.discovery.resource_quotas import RESOURCE_QUOTAS, QuotaObject, check_quotas
from kubectl_gputop.discovery.workloads import UNREADABLE
from kubectl_gputop.model.scheduling import Admission, Demand

KAI = "scheduling.run.ai"


def admit(lookups: Lookups, namespace: str, demands: Sequence[Demand], queue: str | None = None) -> Admission:
    """The queue is asked first, as in the cluster. Without demands, the result only lists the namespace's limits."""
    parts = [ask_queue(lookups, namespace, demands, queue)] if queue or not demands else []
    parts.append(ask_quotas(lookups, namespace, demands))
    return Admission(
        quotas=tuple(quota for part in parts for quota in part.quotas),
        obstacle=next((part.obstacle for part in parts if part.obstacle and demands), None),
        unchecked=tuple(clause for part in parts for clause in part.unchecked),
    )


def list_kind(lookups: Lookups, kind: KindKey, namespace: str | None, **filters: str) -> list[Unstructured] | None:
    """A kind that is not installed has no objects. Returns None if the list fails."""
    resource = lookups.resource_of(kind)
    return lookups.objects(resource, namespace, Unstructured, lambda item: item, **filters) if resource else []


def ask_quotas(lookups: Lookups, namespace: str, demands: Sequence[Demand]) -> Admission:
    quotas = lookups.objects(RESOURCE_QUOTAS, namespace, QuotaObject, lambda quota: quota)
    if quotas is None:
        return Admission(unchecked=("the namespace's ResourceQuotas could not be read",))
    try:
        return check_quotas(quotas, demands)
    except UNREADABLE:
        return Admission(unchecked=("a ResourceQuota or a pod spec is malformed",))


def ask_queue(lookups: Lookups, namespace: str, demands: Sequence[Demand], name: str | None) -> Admission:
    """Without a name, this lists the limits of all the namespace's LocalQueues."""
    try:
        return _ask_queue(lookups, namespace, demands, name)
    except UNREADABLE:
        return Admission(unchecked=("a queue is malformed",))


def _ask_queue(lookups: Lookups, namespace: str, demands: Sequence[Demand], name: str | None) -> Admission:
    local_queues = list_kind(lookups, (KUEUE, "LocalQueue"), namespace)
    if matching := [queue for queue in local_queues or () if name in (None, queue.metadata.name)]:
        cluster_queues = list_kind(lookups, (KUEUE, "ClusterQueue"), None)
        parts = [check_local_queue(queue, cluster_queues, demands) for queue in matching]
        return Admission(
            quotas=tuple(quota for part in parts for quota in part.quotas),
            obstacle=parts[0].obstacle if name else None,
            unchecked=tuple(clause for part in parts for clause in part.unchecked),
        )
    if name is None:
        return Admission(unchecked=("the namespace's LocalQueues could not be read",) if local_queues is None else ())
    volcano_queues = list_kind(lookups, (VOLCANO, "Queue"), None)
    if queue := next((queue for queue in volcano_queues or () if queue.metadata.name == name), None):
        return check_volcano_queue(queue, demands)
    if local_queues is None or volcano_queues is None:
        return Admission(unchecked=(f"queue {name} could not be read",))
    if lookups.resource_of((KAI, "Queue")):
        return Admission(unchecked=(f"the room in KAI's queue {name} is not modelled",))
    if lookups.resource_of((KUEUE, "LocalQueue")):
        return Admission(obstacle=queued(f"Queue {name} does not exist.", f"localqueues.{KUEUE}", "-n", namespace))
    if lookups.resource_of((VOLCANO, "Queue")):
        return Admission(obstacle=queued(f"Queue {name} does not exist.", f"queues.{VOLCANO}"))
    return Admission(unchecked=(f"no queueing system was found for queue {name}",))
