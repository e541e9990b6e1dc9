"""Names the reason why a gang does not fit on the nodes, with its numbers."""

from collections import Counter
from collections.abc import Sequence

from kubectl_gputop.analysis.node_filters import node_obstacle
from kubectl_gputop.analysis.packing import Role, Room, copies, lacks_in_total, pack, shortages, totals
from kubectl_gputop.model.capacity import POD_SLOTS, EqualPods, NodeCapacity
from kubectl_gputop.model.explanations import Cause, Evidence, Explanation
from kubectl_gputop.model.units import gibibytes, join_truncated, number, pluralize


def amount_of(resource: str, amount: float) -> str:
    amount = max(0, amount)
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        return f"{gibibytes(int(amount))} of {resource}"
    noun = {"cpu": "CPU", POD_SLOTS: "pod slot"}.get(resource, "GPU" if resource.endswith("/gpu") else None)
    return pluralize(amount, noun) if noun else f"{number(amount)} {resource}"


def explain_shortage(
    gang: Sequence[EqualPods], roles: Sequence[Role], nodes: Sequence[NodeCapacity]
) -> Explanation | None:
    """For a gang that is known not to fit. Returns None if the cause cannot be told."""
    for pods, role in zip(gang, roles, strict=True):
        if not role.nodes:
            return Explanation(cause=Cause.NO_MATCHING_NODE, summary=_no_matching_node(pods, nodes))
    empty, room = {node.name: node.allocatable for node in nodes}, {node.name: node.free for node in nodes}
    gpu_resources = {name for pods in gang for name in pods.gpu_resources}
    gpu_roles = [
        role._replace(requests={name: role.requests[name] for name in pods.gpu_resources})
        for pods, role in zip(gang, roles, strict=True)
        if pods.gpu_resources
    ]
    if pack(roles, empty).fits is False:
        cause, summary = Cause.TOO_LARGE, _too_large(roles, empty, gpu_resources)
    elif not gpu_roles:
        cause, summary = Cause.FULL, _lacking(roles, room, gpu_resources)
    elif lacking := lacks_in_total(gpu_roles, room):
        needed, free = totals(gpu_roles, room, lacking[0])
        total = amount_of(lacking[0], totals(gpu_roles, empty, lacking[0])[1])
        summary = f"The matching nodes have {number(free)} of {total} free, and it needs {number(needed)}."
        cause = Cause.FULL
    elif (gpus_fit := pack(gpu_roles, room).fits) is None:
        return None
    elif gpus_fit:
        cause, summary = Cause.STRANDED, f"Enough GPUs are free. {_lacking(roles, room, gpu_resources)}"
    else:
        cause, summary = Cause.FRAGMENTED, _fragmented(gpu_roles, room)
    ruled_out = _ruled_out(max(gang, key=lambda pods: (bool(pods.gpu_resources), pods.count)), nodes)
    evidence = (Evidence(source="nodes", text=f"Ruled out: {ruled_out}."),) if ruled_out else ()
    return Explanation(cause=cause, summary=summary, evidence=evidence)


def _ruled_out(pods: EqualPods, nodes: Sequence[NodeCapacity]) -> str:
    """Nodes without the GPUs are not worth a mention."""
    offering = (node for node in nodes if all(node.allocatable.get(name) for name in pods.gpu_resources))
    obstacles = Counter(filter(None, (node_obstacle(pods, node) for node in offering)))
    return join_truncated((f"{pluralize(count, 'node')} ({reason})" for reason, count in obstacles.most_common()), 4)


def _no_matching_node(pods: EqualPods, nodes: Sequence[NodeCapacity]) -> str:
    if ruled_out := _ruled_out(pods, nodes):
        return f"No node matches. Ruled out: {ruled_out}."
    if not nodes:
        return "The cluster has no nodes."
    return f"No node offers {' and '.join(pods.gpu_resources)}; the cluster has {pluralize(len(nodes), 'node')}."


def _too_large(roles: Sequence[Role], empty: Room, gpu_resources: set[str]) -> str:
    for role in roles:
        for name in sorted(role.requests, key=lambda name: name not in gpu_resources):
            if (most := max(empty[node].get(name, 0) for node in role.nodes)) < role.requests[name]:
                needed = amount_of(name, role.requests[name])
                return f"A pod needs {needed}, and the largest matching node has {amount_of(name, most)}."
    nodes = pluralize(len(frozenset[str]().union(*(role.nodes for role in roles))), "matching node")
    wanted = pluralize(sum(role.pods for role in roles), "pod")
    return f"Even if empty, the {nodes} would hold only {pack(roles, empty).placed} of the {wanted}."


def _fragmented(gpu_roles: Sequence[Role], room: Room) -> str:
    role = max(gpu_roles, key=lambda role: (pack([role], room).fits is False, max(role.requests.values())))
    name, size = max(role.requests.items(), key=lambda request: request[1])
    free, most = amount_of(name, totals(gpu_roles, room, name)[1]), max(room[node][name] for node in role.nodes)
    if most < size:
        return f"{free} are free, but at most {number(max(0, most))} on one node."
    wanted = sum(role.pods for role in gpu_roles)
    return f"{free} are free, but so scattered that only {pack(gpu_roles, room).placed} of the {wanted} GPU pods fit."


def _lacking(roles: Sequence[Role], room: Room, gpu_resources: set[str]) -> str:
    """Names the resource that most often runs out before the GPUs do."""
    role = next((role for role in roles if not pack([role], room).fits), None)
    if role is None:
        wanted = sum(role.pods for role in roles)
        return f"The pods compete for other resources, so only {pack(roles, room).placed} of the {wanted} fit together."
    leftovers: dict[str, list[float]] = {}
    for node in sorted(role.nodes):
        count = copies(role.requests, room[node])
        left = {name: room[node].get(name, 0) - count * amount for name, amount in role.requests.items()}
        if gpu_resources.isdisjoint(lacking := shortages(role.requests, left)):
            for name in lacking:
                leftovers.setdefault(name, []).append(left[name])
    name, amounts = max(leftovers.items(), key=lambda entry: len(entry[1]))
    placed = pack([role], room).placed
    after = f"after {pluralize(placed, 'pod')} " if placed else ""
    where = f"the {pluralize(len(amounts), 'node')} that could take it"
    needed, most = amount_of(name, role.requests[name]), amount_of(name, max(amounts))
    return f"A pod needs {needed}, and {after}the most left is {most} on {where}."
