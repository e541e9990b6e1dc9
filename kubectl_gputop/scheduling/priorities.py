"""The priority of new pods, and the room that kube-scheduler would make for them by preemption."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from kubectl_gputop.model.cluster import Capacity
from kubectl_gputop.model.demands import Demand
from kubectl_gputop.model.explanations import Cause, Explanation
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.pods import Pod, PodSet
from kubectl_gputop.model.queues import PriorityClass
from kubectl_gputop.model.scheduling import Admission, Placement
from kubectl_gputop.scheduling.placement import place_gang, without_pods


def priority_class_of(lookups: Lookups, name: str | None) -> PriorityClass | None:
    """Return the class that a pod with this `priorityClassName` gets, or None if that is not known."""
    if (classes := lookups.priority_classes()) is None:
        return None
    matching = (priority for priority in classes if (priority.name == name if name else priority.is_default))
    return next(matching, None if name else PriorityClass(name=""))


def ask_priorities(lookups: Lookups, gang: Sequence[PodSet], created: Collection[str]) -> Admission:
    """Check that the pods' classes exist, or are among those `created` with them."""
    for name in filter(None, (pods.demand.priority_class for pods in gang)):
        if name in created or lookups.priority_classes() is None:
            return Admission(
                unchecked=(f"PriorityClass {name} is not among those that could be read",), may_find_room=True
            )
        if not priority_class_of(lookups, name):
            return Admission(obstacle=Explanation(cause=Cause.REFUSED, summary=f"PriorityClass {name} does not exist."))
    return Admission()


def with_preemption(
    placement: Placement, gang: Sequence[PodSet], capacity: Capacity, running: Sequence[Pod], lookups: Lookups
) -> Placement:
    """Place a gang that lacks room again, without the pods of a lower priority than all of its own."""
    if not any(pod.demand.priority < 0 for pod in running) and not _may_have_priority(gang, running):
        return placement
    classes = [priority_class_of(lookups, pods.demand.priority_class) for pods in gang]
    priorities = [priority.value for priority in classes if priority and priority.preempts]
    if not priorities:
        return placement
    after = place_gang(gang, without_pods(capacity, (pod for pod in running if pod.demand.priority < max(priorities))))
    if after.obstacle:
        return placement
    is_alike = len(priorities) == len(gang) and len(set(priorities)) == 1
    # Other schedulers preempt only where they are configured to.
    if is_alike and all(pods.demand.scheduler_name == Demand().scheduler_name for pods in gang):
        return replace(after, nodes=placement.nodes, remark="The scheduler would preempt pods of a lower priority.")
    return replace(placement, obstacle=None, unchecked=(*after.unchecked, "it fits only by preempting other pods"))


def _may_have_priority(gang: Sequence[PodSet], running: Sequence[Pod]) -> bool:
    """Tell whether the classes are worth a request. If no pod has a priority, there is no default class."""
    has_class = any(pods.demand.priority_class for pods in gang)
    return has_class or any(pod.gpu_request and pod.demand.priority for pod in running)
