"""Why Volcano holds a job, and whether its queue has room."""

from collections.abc import Sequence

from kubectl_gputop.model.amounts import Amounts
from kubectl_gputop.model.explanations import Evidence, Explanation
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.pods import PodSet
from kubectl_gputop.model.queues import VOLCANO, PodGroup, VolcanoQueue
from kubectl_gputop.model.scheduling import Admission, Quota, queued, with_headroom
from kubectl_gputop.scheduling.quotas import charge


def explain_wait(lookups: Lookups, namespace: str, group: PodGroup, gang: Sequence[PodSet]) -> Explanation | None:
    queue = group.queue or "default"
    headroom = ask_queue(lookups, gang, queue)
    # A group that has been enqueued is still held back while its queue is at its capability.
    if group.phase != "Pending" and not headroom.obstacle:
        return None
    events = lookups.events(namespace, f"involvedObject.uid={group.uid}") or []
    events = [event for event in events if event.subject_uid == group.uid]
    evidence = [Evidence(source="queue", text=message) for _, message in group.refusals]
    evidence += [Evidence(source="event", text=event.message, time=event.time) for event in events[:3]]
    describe = (f"podgroups.{VOLCANO}", "-n", namespace, group.name)
    return with_headroom(queued(f"In Volcano's queue {queue}.", *describe, evidence=evidence), headroom)


def ask_queue(lookups: Lookups, gang: Sequence[PodSet], name: str) -> Admission:
    if not lookups.is_served(VOLCANO, "Queue") or (queues := lookups.volcano_queues()) is None:
        return Admission(unchecked=(f"queue {name} could not be read",))
    if not (queue := next((queue for queue in queues if queue.name == name), None)):
        return Admission(obstacle=queued(f"Queue {name} does not exist.", f"queues.{VOLCANO}"))
    shortfall = _shortfall(queue, queue.capability, gang)
    problem = f"is {queue.state}" if queue.state != "Open" else shortfall and f"has {shortfall}"
    borrows = _shortfall(queue, queue.deserved, gang)
    return Admission(
        obstacle=queued(f"Queue {name} {problem}.", f"queues.{VOLCANO}", name) if problem else None,
        unchecked=(f"queue {name} would have to borrow from other queues",) if borrows else (),
    )


def _shortfall(queue: VolcanoQueue, limits: Amounts, gang: Sequence[PodSet]) -> str | None:
    for resource, limit in limits.items():
        quota = Quota(
            kind="Queue", name=queue.name, resource=resource, used=queue.allocated.get(resource, 0), limit=limit
        )
        if quota.is_exceeded_by(needed := charge(gang, resource)):
            return quota.shortfall(needed)
    return None
