"""Why KAI holds a job. The room in its queues is not modelled."""

from collections.abc import Sequence

from kubectl_gputop.model.explanations import Evidence, Explanation
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.pods import PodSet
from kubectl_gputop.model.queues import KAI, PodGroup
from kubectl_gputop.model.scheduling import queued

_QUEUE_REASONS = ("OverLimit", "NonPreemptibleOverQuota", "QueueDoesNotExist")


def explain_wait(lookups: Lookups, namespace: str, group: PodGroup, gang: Sequence[PodSet]) -> Explanation | None:
    for reason, message in reversed(group.refusals):
        if reason in _QUEUE_REASONS:
            summary = f"In KAI's queue {group.queue}, which holds it back: {reason}."
            evidence = [Evidence(source="queue", text=message or reason)]
            return queued(summary, f"podgroups.{KAI}", "-n", namespace, group.name, evidence=evidence)
    return None
