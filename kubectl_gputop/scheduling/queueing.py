"""What the modules of the queueing systems share."""

from collections.abc import Sequence

from msgspec.structs import replace

from kubectl_gputop.model.explanations import Cause, Evidence, Explanation, kubectl
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.pods import PodSet
from kubectl_gputop.model.queues import PodGroup
from kubectl_gputop.model.scheduling import Admission


def queued(summary: str, *describe: str, evidence: Sequence[Evidence] = ()) -> Explanation:
    """Explain a wait in a queue. `describe` holds the arguments of the `kubectl describe` that tells more."""
    next_steps = (kubectl("describe", *describe),)
    return Explanation(cause=Cause.QUEUED, summary=summary, evidence=tuple(evidence), next_steps=next_steps)


def with_headroom(explanation: Explanation, headroom: Admission) -> Explanation:
    """Add our numbers for a queue to its own verdict, which decides."""
    if headroom.obstacle:
        return replace(explanation, summary=f"{explanation.summary} {headroom.obstacle.summary}")
    unchecked = (Evidence(source="queue", text=clause) for clause in headroom.unchecked)
    return replace(explanation, evidence=(*explanation.evidence, *unchecked))


def is_group_of(group: PodGroup, job: Job, gang: Sequence[PodSet]) -> bool:
    return job.uid in group.owner_uids or any(group.name in pods.demand.pod_groups for pods in gang)
