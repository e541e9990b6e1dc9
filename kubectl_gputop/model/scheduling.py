"""What quotas, queues and nodes say to a gang."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.model.amounts import amount_text
from kubectl_gputop.model.explanations import Cause, Evidence, Explanation, kubectl
from kubectl_gputop.model.pods import PodSet
from kubectl_gputop.model.queues import QueueEntry


class Quota(Struct, frozen=True, kw_only=True):
    """One limit of a ResourceQuota or of a queue."""

    kind: str
    name: str
    resource: str
    used: float
    limit: float
    context: str | None = None

    def is_exceeded_by(self, needed: float) -> bool:
        # Rounding keeps a sum of millicores from passing a limit that it only reaches.
        return needed > 0 and round(self.used + needed - self.limit, 6) > 0

    def shortfall(self, needed: float) -> str:
        """Return a clause such as `56 of 60 used, 8 more needed (requests.nvidia.com/gpu)`."""
        used, limit, more = (amount_text(self.resource, amount) for amount in (self.used, self.limit, needed))
        return f"{used} of {limit} used, {more} more needed ({self.resource})"


class Admission(Struct, frozen=True, kw_only=True):
    """What a namespace's quotas and queues say to new pods."""

    quotas: tuple[Quota, ...] = ()
    obstacle: Explanation | None = None
    unchecked: tuple[str, ...] = ()
    """What could not be checked, as clauses. With any, the absence of an obstacle proves nothing."""
    gang: tuple[PodSet, ...] = ()
    """The pods as the queue would let them through. It may narrow their nodes, or admit only some."""
    victims: tuple[QueueEntry, ...] = ()
    may_find_room: bool = False
    """The queue may clear nodes in a way that we cannot foresee, so a lack of room proves nothing either."""
    may_find_nodes: bool = False
    """It may even add nodes, or the tolerations for some."""
    remarks: tuple[str, ...] = ()
    """Sentences on how the pods would be admitted."""


def cannot_tell(clause: str, gang: Sequence[PodSet]) -> Admission:
    """Return the verdict of a queue that cannot be seen."""
    return Admission(unchecked=(clause,), gang=tuple(gang), may_find_room=True)


def combine(admissions: Iterable[Admission]) -> Admission:
    """Return the verdict of several checks that are made in turn, so that the first obstacle counts."""
    parts = list(admissions)
    return Admission(
        quotas=tuple(dict.fromkeys(quota for part in parts for quota in part.quotas)),
        obstacle=next((part.obstacle for part in parts if part.obstacle), None),
        unchecked=tuple(dict.fromkeys(clause for part in parts for clause in part.unchecked)),
        gang=tuple(pods for part in parts for pods in part.gang),
        victims=tuple(victim for part in parts for victim in part.victims),
        may_find_room=any(part.may_find_room for part in parts),
        may_find_nodes=any(part.may_find_nodes for part in parts),
        remarks=tuple(dict.fromkeys(remark for part in parts for remark in part.remarks)),
    )


def queued(summary: str, *describe: str, evidence: Sequence[Evidence] = ()) -> Explanation:
    """Explain a wait in a queue. `describe` holds the arguments of the `kubectl describe` that tells more."""
    next_steps = (kubectl("describe", *describe),)
    return Explanation(cause=Cause.QUEUED, summary=summary, evidence=tuple(evidence), next_steps=next_steps)


def with_headroom(explanation: Explanation, headroom: Admission) -> Explanation:
    """Add our numbers for a queue to its own verdict, which decides."""
    if not headroom.obstacle:
        return explanation
    return replace(explanation, summary=f"{explanation.summary} {headroom.obstacle.summary}")


class NodeFit(Struct, frozen=True, kw_only=True):
    node: str
    model: str | None
    free_gpus: int | None
    pods: int | None
    obstacle: str | None
    context: str | None = None


class Placement(Struct, frozen=True, kw_only=True):
    """What the nodes say to new pods."""

    pods_placed: int | None = None
    nodes: tuple[NodeFit, ...] = ()
    obstacle: Explanation | None = None
    unchecked: tuple[str, ...] = ()
    """What could not be seen or is not modelled, as clauses. With any, the absence of an obstacle proves nothing."""
    remark: str | None = None
    """A sentence on how the room would come about."""
