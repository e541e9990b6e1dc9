"""Decides whether a gang of pods would fit on the nodes now."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from kubectl_gputop.model.cluster import Capacity
from kubectl_gputop.model.demands import Demand, Toleration
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.pods import Pod, PodSet
from kubectl_gputop.model.scheduling import NodeFit, Placement
from kubectl_gputop.model.units import natural_order
from kubectl_gputop.scheduling.node_filters import node_obstacle
from kubectl_gputop.scheduling.packing import PackingItem, Room, after_placing, copies, pack, shortages
from kubectl_gputop.scheduling.shortage import amount_of, explain_shortage

NODES_UNREAD = "the nodes could not be listed"
PODS_UNREAD = "the pods on the nodes could not all be read"


def packing_items(gang: Sequence[PodSet], nodes: Sequence[Node]) -> list[PackingItem]:
    def accepting(demand: Demand) -> frozenset[str]:
        return frozenset(node.name for node in nodes if not node_obstacle(demand, node))

    return [PackingItem(pods.count, pods.demand.node_requests, accepting(pods.demand)) for pods in gang]


def without_pods(capacity: Capacity, pods: Iterable[Pod]) -> Capacity:
    """Return the room that there would be once these pods had gone."""
    if capacity.nodes is None or not capacity.sees_pods:
        return capacity
    room = released(pods, {node.name: node.free for node in capacity.nodes})
    return replace(capacity, nodes=[replace(node, free=room[node.name]) for node in capacity.nodes])


def released(pods: Iterable[Pod], room: Room) -> Room:
    free = dict(room)
    for pod in pods:
        if pod.is_allocated and pod.node in free:
            free[pod.node] = after_placing(pod.demand.node_requests, -1, free[pod.node])
    return free


def with_admitted_tolerations(demand: Demand) -> Demand:
    """Add the tolerations that admission gives a new pod in many clusters: one for each of its extended resources."""
    if demand.is_admitted or not demand.is_template:
        return demand
    added = [Toleration(name, "Exists", effect="NoSchedule") for name in demand.node_requests if "/" in name]
    return replace(demand, tolerations=(*demand.tolerations, *added))


def place_gang(gang: Sequence[PodSet], capacity: Capacity) -> Placement:
    """Count the pods that fit as they are written. An obstacle holds even with what admission may add."""
    if (nodes := capacity.nodes) is None:
        return Placement(unchecked=(NODES_UNREAD,))
    items = packing_items(gang, nodes)
    room = {node.name: node.free for node in nodes}
    packing = pack(items, room)
    refusal = Placement() if packing.fits else _refusal(gang, nodes, room)
    demands = [pods.demand for pods in gang]
    largest = max(demands, key=lambda demand: sum(demand.requests[name] for name in demand.gpu_resources), default=None)
    gpu_nodes = sorted((node for node in nodes if node.gpu_resources), key=lambda node: natural_order(node.name))
    return Placement(
        pods_placed=packing.placed if capacity.sees_pods else None,
        nodes=tuple(node_fit(largest, node, capacity.sees_pods) for node in gpu_nodes) if largest else (),
        obstacle=refusal.obstacle,
        unchecked=tuple(dict.fromkeys((*_unchecked(demands, items, capacity), *refusal.unchecked))),
    )


def node_fit(demand: Demand, node: Node, sees_pods: bool) -> NodeFit:
    obstacle = node_obstacle(demand, node)
    count = 0 if obstacle else copies(demand.node_requests, node.free)
    if not (obstacle or count):
        name = min(shortages(demand.node_requests, node.free), key=lambda name: name not in demand.gpu_resources)
        obstacle = f"{amount_of(name, node.free.get(name, 0))} {'free' if sees_pods else 'in all'}"
    names = [name for name in node.gpu_resources if name in demand.gpu_resources] or node.gpu_resources[:1]
    is_known = sees_pods and not node.cards
    return NodeFit(
        node=node.name,
        model=node.model,
        free_gpus=sum(max(0, int(node.free[name])) for name in names) if is_known else None,
        pods=count if is_known or not count else None,
        obstacle=obstacle,
    )


def _refusal(gang: Sequence[PodSet], nodes: Sequence[Node], room: Room) -> Placement:
    """Return the obstacle of a gang that does not fit as it is written, or why it might start all the same."""
    admitted = [replace(pods, demand=with_admitted_tolerations(pods.demand)) for pods in gang]
    items = packing_items(admitted, nodes)
    if fits := pack(items, room).fits:
        return Placement(unchecked=("it fits only if admission adds a toleration for the taint of the GPU nodes",))
    if not all(pods.demand.is_complete for pods in gang):
        untainted = [replace(node, taints=()) for node in nodes]
        if pack(packing_items(gang, untainted), room).fits is not False:
            return Placement(unchecked=("it fits only if the operator gives its pods tolerations",))
    if fits is False and (obstacle := explain_shortage(admitted, items, nodes)):
        return Placement(obstacle=obstacle)
    return Placement(unchecked=("there are too many ways to arrange its unequal pods",))


def _unchecked(demands: Sequence[Demand], items: Sequence[PackingItem], capacity: Capacity) -> Iterator[str]:
    if not capacity.sees_pods:
        yield PODS_UNREAD
    # HAMi and Volcano advertise each registered card as several slots, and decide themselves which pods fit.
    virtual = {node.name for node in capacity.nodes or () if node.cards}
    for demand, item in zip(demands, items, strict=True):
        yield from demand.unmodelled
        if demand.gpu_resources and item.nodes & virtual:
            yield "the virtual GPUs of HAMi and Volcano are not modelled"
        if any(selector.matches(demand.labels) for selector in capacity.anti_affinities):
            yield "the anti-affinity of running pods is not modelled"
