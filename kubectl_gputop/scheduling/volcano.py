"""Why Volcano holds a job, and whether its queue has room."""

from collections.abc import Iterator, Mapping, Sequence

from kubectl_gputop.model.amounts import Amounts
from kubectl_gputop.model.events import Event
from kubectl_gputop.model.explanations import Evidence, Explanation
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.pods import PodSet
from kubectl_gputop.model.queues import VOLCANO, PodGroup, VolcanoQueue
from kubectl_gputop.model.scheduling import Admission, Quota, cannot_tell, queued, with_headroom
from kubectl_gputop.scheduling.quotas import charge

SCHEDULER = "volcano"
QUEUE_ANNOTATION = f"{VOLCANO}/queue-name"


def explain_queue(lookups: Lookups, namespace: str, group: PodGroup, gang: Sequence[PodSet]) -> Explanation | None:
    """Return why the queue itself holds the group. A full cluster, too, keeps a group Pending."""
    headroom = ask_queue(lookups, gang, group.queue or "default")
    blames_queue = any("queue" in event.message.lower() for event in _events(lookups, namespace, group)[:1])
    if headroom.obstacle or (group.phase == "Pending" and blames_queue):
        return with_headroom(not_enqueued(lookups, namespace, group), headroom)
    return None


def not_enqueued(lookups: Lookups, namespace: str, group: PodGroup) -> Explanation:
    events = _events(lookups, namespace, group)
    evidence = [Evidence(source="event", text=event.message, time=event.time) for event in events[:3]]
    summary = f"In Volcano's queue {group.queue or 'default'}" + (
        f": {events[0].message.rstrip('.')}." if events else "."
    )
    return queued(summary, f"podgroups.{VOLCANO}", "-n", namespace, group.name, evidence=evidence)


def _events(lookups: Lookups, namespace: str, group: PodGroup) -> list[Event]:
    """Return the group's Events. Those that only count its unready tasks come last."""
    events = (event for event in lookups.events(namespace) or () if event.subject_uid == group.uid)
    return sorted(events, key=lambda event: "tasks in gang unschedulable" in event.message)


def ask_queue(lookups: Lookups, gang: Sequence[PodSet], name: str) -> Admission:
    if not lookups.is_served(VOLCANO, "Queue") or (listed := lookups.volcano_queues()) is None:
        return cannot_tell(f"Volcano's queue {name} could not be read", gang)
    queues = {queue.name: queue for queue in listed}
    if problem := next(_problems(queues, name, gang), None):
        return Admission(obstacle=queued(problem, f"queues.{VOLCANO}"), gang=tuple(gang))
    queue = queues[name]
    is_owed = bool(queue.deserved) and not _shortfall(queue, queue.deserved, gang)
    is_contested = any(charge(gang, resource) for other in listed if other is not queue for resource in other.guarantee)
    borrows = not is_owed and (queue.deserved or is_contested)
    return Admission(
        gang=tuple(gang),
        unchecked=(
            *([f"queue {name} would have to borrow from other queues"] if borrows else []),
            *([f"the node groups of queue {name} are not modelled"] if queue.has_node_affinity else []),
        ),
        may_find_room=is_owed and len(listed) > 1,
        remarks=(f"Volcano's queue {name} has room for it.",),
    )


def _problems(queues: Mapping[str, VolcanoQueue], name: str, gang: Sequence[PodSet]) -> Iterator[str]:
    if name not in queues:
        yield f"Queue {name} does not exist."
    if any(queue.parent == name for queue in queues.values()):
        yield f"Queue {name} has queues below it, and only those take jobs."
    unvisited = dict(queues)
    while queue := unvisited.pop(name, None):
        if queue.state != "Open":
            yield f"Queue {name} is {queue.state}."
        # Volcano sets the root's capability to the size of the cluster, which the nodes tell better.
        if name != "root" and (shortfall := _shortfall(queue, queue.capability, gang)):
            yield f"Queue {name} has {shortfall}."
        name = queue.parent or ""


def _shortfall(queue: VolcanoQueue, limits: Amounts, gang: Sequence[PodSet]) -> str | None:
    for resource, limit in limits.items():
        quota = Quota(
            kind="Queue", name=queue.name, resource=resource, used=queue.allocated.get(resource, 0), limit=limit
        )
        if quota.is_exceeded_by(needed := charge(gang, resource)):
            return quota.shortfall(needed)
    return None
