"""The scheduler's filters that do not depend on other pods: node name, cordon, taints, selector and affinity."""

from collections.abc import Iterator

from kubectl_gputop.model.demands import Demand, Taint, Toleration
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.selectors import Requirement

_CORDON = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")
# The node controller adds these a moment after the condition changes.
_READINESS_TAINTS = {
    "NotReady": Taint("node.kubernetes.io/not-ready", effect="NoSchedule"),
    "Unknown": Taint("node.kubernetes.io/unreachable", effect="NoSchedule"),
}


def node_obstacle(demand: Demand, node: Node) -> str | None:
    """Return why such a pod can never go to this node as it is, however empty, or None if it can."""
    return demand.excluded_nodes.get(node.name) or next(_mismatches(demand, node), None) or _untolerated(demand, node)


def _mismatches(demand: Demand, node: Node) -> Iterator[str]:
    if demand.node_name and demand.node_name != node.name:
        yield f"not the node {demand.node_name}"
    yield from (
        f"no label {key}={value}" for key, value in demand.node_selector.items() if node.labels.get(key) != value
    )
    if demand.node_affinity is not None and not any(
        term.labels.matches(node.labels) and term.fields.matches({"metadata.name": node.name})
        for term in demand.node_affinity
    ):
        yield "outside the node affinity"
    yield from (f"no {name}" for name in demand.gpu_resources if not node.allocatable.get(name))


def _untolerated(demand: Demand, node: Node) -> str | None:
    # A pod that names its node skips the scheduler, and the kubelet minds only NoExecute.
    effects = ("NoExecute",) if demand.node_name else ("NoSchedule", "NoExecute")
    taints = None if node.schedulable else _CORDON, *node.taints, _READINESS_TAINTS.get(node.status)
    for taint in filter(None, taints):
        if taint.effect in effects and not tolerates(demand, taint):
            return "cordoned" if taint == _CORDON else f"taint {taint}"
    return None


def tolerates(demand: Demand, taint: Taint) -> bool:
    return any(_tolerates(toleration, taint) for toleration in demand.tolerations)


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    if (toleration.effect or taint.effect) != taint.effect or (toleration.key or taint.key) != taint.key:
        return False
    operator = "In" if toleration.operator in (None, "", "Equal") else str(toleration.operator)
    return Requirement(taint.key, operator, (toleration.value or "",)).holds(taint.value)
