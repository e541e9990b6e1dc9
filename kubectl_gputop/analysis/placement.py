"""Decides whether a gang of pods would fit on the nodes now."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from kubectl_gputop.analysis.node_filters import matches_labels, node_obstacle
from kubectl_gputop.analysis.packing import Role, copies, pack, shortages
from kubectl_gputop.analysis.shortage import amount_of, explain_shortage
from kubectl_gputop.model.capacity import ClusterCapacity, EqualPods, NodeCapacity, Toleration
from kubectl_gputop.model.scheduling import NodeFit, Placement
from kubectl_gputop.model.units import natural_order


def roles_of(gang: Sequence[EqualPods], nodes: Sequence[NodeCapacity]) -> list[Role]:
    return [
        Role(pods.count, pods.requests, frozenset(node.name for node in nodes if not node_obstacle(pods, node)))
        for pods in gang
    ]


def with_admitted_tolerations(pods: EqualPods) -> EqualPods:
    """Many clusters let admission give each pod a toleration for the taints named after its extended resources."""
    if not pods.is_template:
        return pods
    added = [Toleration(name, "Exists", effect="NoSchedule") for name in pods.requests if "/" in name]
    return replace(pods, constraints=replace(pods.constraints, tolerations=(*pods.constraints.tolerations, *added)))


def place_gang(gang: Sequence[EqualPods], cluster: ClusterCapacity) -> Placement:
    """The counts are for the pods as they are written. An obstacle holds even with what admission may add."""
    nodes, room = cluster.nodes, {node.name: node.free for node in cluster.nodes}
    roles = roles_of(gang, nodes)
    packing, obstacle = pack(roles, room), None
    unchecked = list(_unchecked(gang, roles, cluster))
    if not packing.fits:
        admitted = [with_admitted_tolerations(pods) for pods in gang]
        admitted_roles = roles_of(admitted, nodes)
        fits = packing.fits if admitted_roles == roles else pack(admitted_roles, room).fits
        if fits:
            unchecked.append("it fits only if admission adds a toleration for the taint of the GPU nodes")
        elif not all(pods.is_complete for pods in gang) and _could_fit_untainted(gang, nodes):
            unchecked.append("it fits only if the operator gives its pods tolerations")
        elif fits is None or not (obstacle := explain_shortage(admitted, admitted_roles, nodes)):
            unchecked.append("there are too many ways to arrange its unequal pods")
    largest = max(gang, key=lambda pods: sum(pods.requests[name] for name in pods.gpu_resources), default=None)
    shown = sorted((node for node in nodes if node.gpu_resources), key=lambda node: natural_order(node.name))
    return Placement(
        pods_placed=packing.placed if cluster.sees_pods else None,
        nodes=tuple(node_fit(largest, node, cluster.sees_pods) for node in shown) if largest else (),
        obstacle=obstacle,
        unchecked=tuple(dict.fromkeys(unchecked)),
    )


def node_fit(pods: EqualPods, node: NodeCapacity, sees_pods: bool) -> NodeFit:
    obstacle = node_obstacle(pods, node)
    count = 0 if obstacle else copies(pods.requests, node.free)
    if not (obstacle or count):
        name = min(shortages(pods.requests, node.free), key=lambda name: name not in pods.gpu_resources)
        obstacle = f"{amount_of(name, node.free.get(name, 0))} {'free' if sees_pods else 'in all'}"
    names = [name for name in node.gpu_resources if name in pods.gpu_resources] or node.gpu_resources[:1]
    is_known = sees_pods and not node.has_virtual_gpus
    return NodeFit(
        node=node.name,
        model=node.model,
        free_gpus=sum(max(0, int(node.free[name])) for name in names) if is_known else None,
        pods=count if is_known or not count else None,
        obstacle=obstacle,
    )


def _could_fit_untainted(gang: Sequence[EqualPods], nodes: Sequence[NodeCapacity]) -> bool:
    untainted = [replace(node, taints=()) for node in nodes]
    return pack(roles_of(gang, untainted), {node.name: node.free for node in nodes}).fits is not False


def _unchecked(gang: Sequence[EqualPods], roles: Sequence[Role], cluster: ClusterCapacity) -> Iterator[str]:
    if not cluster.sees_pods:
        yield "the pods on the nodes could not all be read"
    virtual = {node.name for node in cluster.nodes if node.has_virtual_gpus}
    for pods, role in zip(gang, roles, strict=True):
        yield from pods.unmodelled
        if pods.gpu_resources and role.nodes & virtual:
            yield "the virtual GPUs of HAMi and Volcano are not modelled"
        if any(matches_labels(selector, pods.labels) for selector in cluster.anti_affinities):
            yield "the anti-affinity of running pods is not modelled"
