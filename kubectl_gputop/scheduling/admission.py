"""Asks a namespace's queues and quotas, in the order in which the cluster does."""

from collections.abc import Sequence

from kubectl_gputop.model.demands import Demand
from kubectl_gputop.model.jobs import Job, Status
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.pods import PodSet
from kubectl_gputop.model.queues import KAI, VOLCANO
from kubectl_gputop.model.scheduling import Admission, combine
from kubectl_gputop.scheduling import kai, kueue, volcano
from kubectl_gputop.scheduling.queueing import is_group_of
from kubectl_gputop.scheduling.quotas import ask_quotas


def admit(lookups: Lookups, namespace: str, gang: Sequence[PodSet], queue: str | None = None) -> Admission:
    """Ask whether new pods would be admitted. Without any, list the namespace's limits."""
    if not gang:
        queues = kueue.queue_limits(lookups, namespace)
    else:
        queues = kueue.ask_queue(lookups, namespace, gang, queue) if queue else Admission()
    return combine([queues, ask_quotas(lookups, namespace, gang)])


def ask_queueing_systems(lookups: Lookups, job: Job, gang: Sequence[PodSet]) -> Admission:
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
            if is_group_of(group, job, gang) and (obstacle := explain(lookups, job.namespace, group, gang)):
                return Admission(obstacle=obstacle)
    return Admission(unchecked=tuple(unchecked))
