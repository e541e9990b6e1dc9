"""Roles, node ranks and the chief."""

from collections import Counter

from msgspec import Struct

from kubectl_gputop.discovery.owners import Tree
from kubectl_gputop.discovery.replica_ids import ReplicaId
from kubectl_gputop.discovery.workloads import Workload
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.units import natural_order


class RankedPod(Struct, frozen=True, gc=False):
    pod: Pod
    role: str | None = None
    rank: int | None = None
    processes: int | None = None
    precedence: float = float("inf")
    """The lowest is the chief."""
    replica: int = 0


def assign_ranks(tree: Tree) -> list[RankedPod]:
    """The tree's pods in rank order, after any leader that has no rank."""
    return sorted(
        _seats(tree, None),
        key=lambda seat: (
            seat.replica,
            seat.rank if seat.rank is not None else -1 if seat.precedence < 0 else float("inf"),
            natural_order(seat.pod.name) if seat.rank is None else seat.pod.name,
        ),
    )


def chief_of(seats: list[RankedPod]) -> Pod | None:
    """Of a chief that was restarted, the live and newest pod."""

    def order(seat: RankedPod) -> tuple[float, bool, float]:
        leads = seat.precedence != float("inf")
        absent = not seat.pod.is_allocated if leads else seat.pod.node is None or seat.pod.finished
        return seat.precedence, absent, -(seat.pod.created_at or 0) if leads else not seat.pod.gpu_request

    return min(seats, key=order).pod if seats else None


def _seats(tree: Tree, processes: int | None) -> list[RankedPod]:
    member = tree.member
    if isinstance(member, Pod):
        return [RankedPod(pod) for pod in tree.pods()]
    processes = processes or member.processes_per_node
    if member.adapter and member.adapter.replica_id:
        return _ranked(member, [(pod, member.adapter.replica_id(pod)) for pod in tree.pods()], processes)
    return [seat for child in tree.children for seat in _seats(child, processes)]


def _ranked(workload: Workload, placed: list[tuple[Pod, ReplicaId]], processes: int | None) -> list[RankedPod]:
    adapter = workload.adapter
    assert adapter
    sizes = {group.role: group.replica_size for group in workload.pod_sets or ()}
    offsets = _first_ranks(workload, placed)
    seats = []
    for pod, place in placed:
        rank = None
        if place.index is not None and place.role in offsets:
            before = offsets[place.role] + place.replica * sizes.get(place.role, 1)
            rank = place.index + (0 if adapter.ranks_per_replica else before)
        if (place.role, place.replica, place.index) == workload.coordinator:
            precedence = -100.0
        elif place.role in adapter.chief and not place.index and not place.replica:
            precedence = adapter.chief.index(place.role) - len(adapter.chief)
        else:
            precedence = place.replica if rank == 0 and not adapter.replaces_pods else float("inf")
        replica = place.replica if adapter.ranks_per_replica else 0
        seats.append(RankedPod(pod, place.role or None, rank, processes, precedence, replica))
    return seats


def _first_ranks(workload: Workload, placed: list[tuple[Pod, ReplicaId]]) -> dict[str, int]:
    adapter = workload.adapter
    assert adapter
    if workload.pod_sets is None:
        counts = dict(Counter(place.role for _, place in placed))
        with_gpus = sorted({place.role for pod, place in placed if pod.gpu_request})
    else:
        counts = {group.role: group.count for group in workload.pod_sets}
        with_gpus = [group.role for group in workload.pod_sets if group.gpu_request]
    roles = adapter.ranked
    if roles is None:
        members = [role for role in counts if role in with_gpus or role == "master" or not with_gpus]
        roles = tuple(sorted(members, key=lambda role: role not in adapter.chief))
    if workload.launcher_works:
        roles = ("launcher", *roles)
    offsets, taken = {}, 0
    for role in roles:
        offsets[role] = taken
        taken += counts.get(role, 0)
    return offsets
