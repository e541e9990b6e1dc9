"""Places admitted pods, with the room that preemption or an autoscaler may make for them."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from kubectl_gputop.analysis.faults import out_of_use
from kubectl_gputop.model.cluster import Capacity, ClusterState
from kubectl_gputop.model.explanations import Cause
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.node_health import Health
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.pods import Pod, PodSet
from kubectl_gputop.model.queues import QueueEntry
from kubectl_gputop.model.scheduling import Admission, Placement
from kubectl_gputop.model.units import join_truncated
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.scheduling.placement import node_fit, place_gang, without_pods
from kubectl_gputop.scheduling.priorities import with_preemption

_OCCUPIED = (Cause.FULL, Cause.FRAGMENTED, Cause.STRANDED)
_AUTOSCALER_KEYS = (
    "karpenter.sh/",
    "cluster-autoscaler.kubernetes.io/",
    "k8s.io/cluster-autoscaler",
    "cloud.google.com/compute-class",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
)


def place_admitted(admission: Admission, cluster: ClusterState, lookups: Lookups) -> Placement:
    victims = _pods_of(admission.victims, cluster)
    gang, capacity = admission.gang, without_pods(cluster.capacity, victims)
    placement = place_gang(gang, capacity)
    if admission.obstacle:
        return placement
    if not placement.obstacle:
        lookups.warn(*_fault_warnings(gang, capacity))
        return placement
    is_occupied = placement.obstacle.cause in _OCCUPIED
    if is_occupied:
        evicted = {pod.uid for pod in victims}
        running = [pod for pod in cluster.pods if pod.is_allocated and pod.uid not in evicted]
        placement = with_preemption(placement, gang, capacity, running, lookups)
    if not placement.obstacle:
        return placement
    if admission.may_find_nodes or (is_occupied and admission.may_find_room):
        hope = "its queue or scheduler may make room"
    elif _has_autoscaler(cluster, lookups):
        hope = "an autoscaler may add a node"
    else:
        return placement
    clause = f"the nodes have no room for it now, but {hope} ({placement.obstacle.summary.rstrip('.')})"
    return replace(placement, obstacle=None, unchecked=(clause, *placement.unchecked))


def _fault_warnings(gang: Sequence[PodSet], capacity: Capacity) -> Iterator[ReportWarning]:
    """Warn if the gang needs a node that has a fault, and that the scheduler would use all the same."""
    if not (faulty := [node for node in capacity.nodes or () if out_of_use(node)]):
        return
    sound = [node for node in capacity.nodes or () if not out_of_use(node)]
    if place_gang(gang, replace(capacity, nodes=sound)).obstacle:
        usable = (node for node in faulty if any(node_fit(pods.demand, node, True).pods for pods in gang))
        names = join_truncated(
            f"{node.name} ({node.reports(Health.FAULT, Health.MAINTENANCE)[0].summary})" for node in usable
        )
        yield ReportWarning(
            WarningCode.NODE_FAULT, f"it has room only if it uses a node with a fault: {names}.", partial=False
        )


def _pods_of(entries: Sequence[QueueEntry], cluster: ClusterState) -> list[Pod]:
    if not (uids := {uid for entry in entries for uid in entry.job_uids}):
        return []
    uids |= {instance.pod.uid for job in cluster.current_jobs if job.uid in uids for instance in job.instances}
    return [pod for pod in cluster.pods if pod.uid in uids or (pod.owner and pod.owner.uid in uids)]


def _has_autoscaler(cluster: ClusterState, lookups: Lookups) -> bool:
    return (
        any(map(_is_autoscaled, cluster.capacity.nodes or ()))
        or any("cluster-autoscaler" in pod.name and pod.is_allocated for pod in cluster.pods)
        or bool(lookups.is_served("karpenter.sh", "NodePool"))
        or lookups.has_autoscaler_status()
    )


def _is_autoscaled(node: Node) -> bool:
    keys = (*node.labels, *(taint.key for taint in node.taints))
    return node.autoscaler_keeps_it or any(key.startswith(_AUTOSCALER_KEYS) for key in keys)
