"""Whether a flavor suits some pods, and where it and its topology then let them go."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from kubectl_gputop.discovery.api_types import dig
from kubectl_gputop.model.demands import Demand, NodeTerm
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.pods import PodSet
from kubectl_gputop.model.queues import KUEUE, Flavor
from kubectl_gputop.scheduling.node_filters import tolerates
from kubectl_gputop.scheduling.packing import pack
from kubectl_gputop.scheduling.placement import packing_items, with_admitted_tolerations

TOPOLOGY_ANNOTATIONS = tuple(f"{KUEUE}/podset-{kind}-topology" for kind in ("required", "preferred", "unconstrained"))


def _annotations(pods: PodSet) -> Mapping[str, str]:
    annotations: dict[str, str] = dig(pods.template, "metadata", "annotations", default={})
    return annotations


def required_level(pods: PodSet) -> str | None:
    """Return the node label that must have one value on all of the pods' nodes."""
    return _annotations(pods).get(TOPOLOGY_ANNOTATIONS[0])


def with_flavor(pods: PodSet, flavor: Flavor) -> PodSet:
    demand = pods.demand
    selector, tolerations = flavor.node_labels | demand.node_selector, (*demand.tolerations, *flavor.tolerations)
    return replace(pods, demand=replace(demand, node_selector=selector, tolerations=tolerations))


def mismatch(pods: PodSet, flavor: Flavor, nodes: Sequence[Node], all_have_topology: bool) -> str | None:
    """Return why Kueue never gives the pods this flavor, in words that follow the flavor's name."""
    demand = with_flavor(pods, flavor).demand
    for taint in flavor.node_taints:
        if taint.effect != "PreferNoSchedule" and not tolerates(demand, taint):
            return f"has the taint {taint}, which the pods do not tolerate"
    flavor_nodes = {node.name for node in nodes if flavor.node_labels.items() <= node.labels.items()}
    if not _matches(demand, flavor.node_labels) or (flavor_nodes and flavor_nodes <= demand.excluded_nodes.keys()):
        labels = ",".join(f"{key}={value}" for key, value in flavor.node_labels.items())
        return f"is for nodes with {labels or 'any labels'}, which the pods rule out"
    wants_topology = any(key in _annotations(pods) for key in TOPOLOGY_ANNOTATIONS)
    if wants_topology and not flavor.topology:
        return "has no topology, and the pods ask for one"
    if flavor.topology and pods.template and not (wants_topology or all_have_topology):
        return "is only for pods that ask for a topology"
    return None


def _matches(demand: Demand, labels: Mapping[str, str]) -> bool:
    """Hold the selector and affinity against a flavor's labels. Kueue ignores what they say about other labels."""

    def holds(term: NodeTerm) -> bool:
        return all(rule.holds(labels[rule.key]) for rule in term.labels.terms if rule.key in labels)

    is_selected = all(demand.node_selector[key] == value for key, value in labels.items())
    return is_selected and (not demand.node_affinity or any(map(holds, demand.node_affinity)))


def in_topology(pods: PodSet, levels: Sequence[str], placed: Sequence[PodSet], nodes: Sequence[Node]) -> PodSet | None:
    """Confine the pods to a domain, such as a rack, that has room beside those `placed`. Return None if none has."""
    level, room = required_level(pods), {node.name: node.free for node in nodes}
    if level and level not in levels:
        return None
    keys = levels[: levels.index(level) + 1] if level else ()
    members = [node for node in nodes if all(key in node.labels for key in levels)]
    outside = dict.fromkeys(room.keys() - {node.name for node in members}, "outside the flavor's topology")
    demand = replace(pods.demand, excluded_nodes=outside | pods.demand.excluded_nodes)
    *others, item = packing_items([*placed, replace(pods, demand=with_admitted_tolerations(demand))], nodes)
    domains: dict[tuple[str, ...], set[str]] = {}
    for node in members:
        domains.setdefault(tuple(node.labels[key] for key in keys), set()).add(node.name)
    # The smallest domain that is large enough leaves the most room for later pod sets.
    for values, names in sorted(domains.items(), key=lambda domain: len(domain[1])):
        if pack([*others, item._replace(nodes=item.nodes & names)], room).fits:
            selector = dict(zip(keys, values, strict=True)) | demand.node_selector
            return replace(pods, demand=replace(demand, node_selector=selector))
    return None
