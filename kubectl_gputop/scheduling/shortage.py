"""Names the reason why a gang does not fit on the nodes, with its numbers."""

from collections import Counter
from collections.abc import Sequence

from kubectl_gputop.model.amounts import is_bytes
from kubectl_gputop.model.demands import POD_SLOTS
from kubectl_gputop.model.explanations import Cause, Evidence, Explanation
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.pods import PodSet
from kubectl_gputop.model.units import gibibytes, join_truncated, number, pluralize
from kubectl_gputop.scheduling.node_filters import node_obstacle
from kubectl_gputop.scheduling.packing import PackingItem, Room, copies, lacks_in_total, pack, shortages, totals


def amount_of(resource: str, amount: float) -> str:
    amount = max(0, amount)
    if is_bytes(resource):
        return f"{gibibytes(int(amount))} of {resource}"
    noun = {"cpu": "CPU", POD_SLOTS: "pod slot"}.get(resource, "GPU" if resource.endswith("/gpu") else None)
    return pluralize(amount, noun) if noun else f"{number(amount)} {resource}"


def explain_shortage(gang: Sequence[PodSet], items: Sequence[PackingItem], nodes: Sequence[Node]) -> Explanation | None:
    """Explain a gang that is known not to fit, or return None if the cause cannot be told."""
    for pods, item in zip(gang, items, strict=True):
        if not item.nodes:
            return Explanation(cause=Cause.NO_MATCHING_NODE, summary=_no_matching_node(pods, nodes))
    if not (shortage := _shortage(gang, items, nodes)):
        return None
    cause, summary = shortage
    ruled_out = _ruled_out(max(gang, key=lambda pods: (bool(pods.demand.gpu_resources), pods.count)), nodes)
    evidence = (Evidence(source="nodes", text=f"It cannot use {ruled_out}."),) if ruled_out else ()
    return Explanation(cause=cause, summary=summary, evidence=evidence)


def _shortage(gang: Sequence[PodSet], items: Sequence[PackingItem], nodes: Sequence[Node]) -> tuple[Cause, str] | None:
    empty, room = {node.name: node.allocatable for node in nodes}, {node.name: node.free for node in nodes}
    gpu_resources = {name for pods in gang for name in pods.demand.gpu_resources}
    gpu_items = [
        item._replace(requests={name: item.requests[name] for name in pods.demand.gpu_resources})
        for pods, item in zip(gang, items, strict=True)
        if pods.demand.gpu_resources
    ]
    if pack(items, empty).fits is False:
        return Cause.TOO_LARGE, _too_large(items, empty, gpu_resources)
    if not gpu_items:
        return Cause.FULL, _lacking(items, room, gpu_resources)
    if lacking := lacks_in_total(gpu_items, room):
        needed, free = totals(gpu_items, room, lacking[0])
        total = amount_of(lacking[0], totals(gpu_items, empty, lacking[0])[1])
        return Cause.FULL, f"The matching nodes have {number(free)} of {total} free, and it needs {number(needed)}."
    if gpus_fit := pack(gpu_items, room).fits:
        return Cause.STRANDED, f"Enough GPUs are free. {_lacking(items, room, gpu_resources)}"
    return None if gpus_fit is None else (Cause.FRAGMENTED, _fragmented(gpu_items, room))


def _ruled_out(pods: PodSet, nodes: Sequence[Node]) -> str:
    """Count the nodes that have the GPUs and cannot take the pods, by reason."""
    offering = (node for node in nodes if all(node.allocatable.get(name) for name in pods.demand.gpu_resources))
    obstacles = Counter(filter(None, (node_obstacle(pods.demand, node) for node in offering)))
    return join_truncated((f"{pluralize(count, 'node')} ({reason})" for reason, count in obstacles.most_common()), 4)


def _no_matching_node(pods: PodSet, nodes: Sequence[Node]) -> str:
    if ruled_out := _ruled_out(pods, nodes):
        return f"No node matches: it cannot use {ruled_out}."
    if not nodes:
        return "The cluster has no nodes."
    return f"No node offers {' and '.join(pods.demand.gpu_resources)}; the cluster has {pluralize(len(nodes), 'node')}."


def _too_large(items: Sequence[PackingItem], empty: Room, gpu_resources: set[str]) -> str:
    for item in items:
        for name in sorted(item.requests, key=lambda name: name not in gpu_resources):
            if (most := max(empty[node].get(name, 0) for node in item.nodes)) < item.requests[name]:
                needed = amount_of(name, item.requests[name])
                return f"A pod needs {needed}, and the largest matching node has {amount_of(name, most)}."
    nodes = pluralize(len(frozenset[str]().union(*(item.nodes for item in items))), "matching node")
    wanted = pluralize(sum(item.pods for item in items), "pod")
    return f"Even if empty, the {nodes} would hold only {pack(items, empty).placed} of the {wanted}."


def _fragmented(gpu_items: Sequence[PackingItem], room: Room) -> str:
    item = max(gpu_items, key=lambda item: (pack([item], room).fits is False, max(item.requests.values())))
    name, size = max(item.requests.items(), key=lambda request: request[1])
    free, most = amount_of(name, totals(gpu_items, room, name)[1]), max(room[node][name] for node in item.nodes)
    if most < size:
        return f"{free} are free, but at most {number(max(0, most))} on one node."
    wanted = sum(item.pods for item in gpu_items)
    return f"{free} are free, but so scattered that only {pack(gpu_items, room).placed} of the {wanted} GPU pods fit."


def _lacking(items: Sequence[PackingItem], room: Room, gpu_resources: set[str]) -> str:
    """Name the resource that most often runs out before the GPUs do."""
    item = next((item for item in items if not pack([item], room).fits), None)
    if item is None:
        wanted = sum(item.pods for item in items)
        return f"The pods compete for other resources, so only {pack(items, room).placed} of the {wanted} fit together."
    leftovers: dict[str, list[float]] = {}
    for node in sorted(item.nodes):
        count = copies(item.requests, room[node])
        left = {name: room[node].get(name, 0) - count * amount for name, amount in item.requests.items()}
        if gpu_resources.isdisjoint(lacking := shortages(item.requests, left)):
            for name in lacking:
                leftovers.setdefault(name, []).append(left[name])
    name, amounts = max(leftovers.items(), key=lambda entry: len(entry[1]))
    placed = pack([item], room).placed
    after = f"after {pluralize(placed, 'pod')} " if placed else ""
    where = f"the {pluralize(len(amounts), 'node')} that could take it"
    needed, most = amount_of(name, item.requests[name]), amount_of(name, max(amounts))
    return f"A pod needs {needed}, and {after}the most left is {most} on {where}."
