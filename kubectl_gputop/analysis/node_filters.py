"""The scheduler's filters that do not depend on other pods: node name, cordon, taints, selector and affinity."""

import re
from collections.abc import Mapping

from kubectl_gputop.model.capacity import EqualPods, NodeCapacity, Requirement, SelectorTerm, Taint, Toleration

_CORDON = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")


def node_obstacle(pods: EqualPods, node: NodeCapacity) -> str | None:
    """Why these pods can never go to this node as it is, however empty. Returns None if they can."""
    constraints = pods.constraints
    if node.excluded:
        return node.excluded
    if constraints.node_name and constraints.node_name != node.name:
        return f"not the node {constraints.node_name}"
    for key, value in constraints.node_selector.items():
        if node.labels.get(key) != value:
            return f"no label {key}={value}"
    terms = constraints.affinity_terms
    if terms is not None and not any(_matches_node(term, node) for term in terms):
        return "outside the node affinity"
    for name in pods.gpu_resources:
        if not node.allocatable.get(name):
            return f"no {name}"
    # A pod that names its node skips the scheduler, and the kubelet minds only NoExecute.
    effects = ("NoExecute",) if constraints.node_name else ("NoSchedule", "NoExecute")
    for taint in (_CORDON, *node.taints) if node.cordoned else node.taints:
        if taint.effect in effects and not any(_tolerates(entry, taint) for entry in constraints.tolerations):
            return "cordoned" if taint == _CORDON else f"taint {taint}"
    return None


def matches_labels(term: SelectorTerm, labels: Mapping[str, str]) -> bool:
    return (term.match_labels or {}).items() <= labels.items() and all(
        _holds(requirement, labels.get(requirement.key)) for requirement in term.match_expressions or ()
    )


def _matches_node(term: SelectorTerm, node: NodeCapacity) -> bool:
    if not (term.match_expressions or term.match_fields):
        return False
    return matches_labels(term, node.labels) and all(_holds(field, node.name) for field in term.match_fields or ())


def _holds(requirement: Requirement, value: str | None) -> bool:
    values = requirement.values or ()
    match requirement.operator:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
    return len(values) == 1 and _compares(value, requirement.operator, values[0])


def _compares(left: str | None, operator: str | None, right: str | None) -> bool:
    if not (left and right and all(re.fullmatch(r"[+-]?[0-9]{1,19}", text) for text in (left, right))):
        return False
    return int(left) > int(right) if operator == "Gt" else operator == "Lt" and int(left) < int(right)


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    if (toleration.effect or taint.effect) != taint.effect or (toleration.key or taint.key) != taint.key:
        return False
    if toleration.operator in (None, "", "Equal"):
        return (toleration.value or "") == taint.value
    return toleration.operator == "Exists" or _compares(taint.value, toleration.operator, toleration.value)
