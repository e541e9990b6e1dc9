"""Gives a job's pods their roles and node ranks, and finds the chief."""

from collections import Counter

from msgspec import Struct

from kubectl_gputop.discovery.replica_ids import ReplicaId
from kubectl_gputop.discovery.trees import Tree
from kubectl_gputop.discovery.workloads import Workload
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.units import natural_order


class RankedPod(Struct, frozen=True, gc=False):
    """A pod with its role and node rank. `processes` is the number of training processes on each node."""

    pod: Pod
    role: str | None = None
    rank: int | None = None
    processes: int | None = None
    precedence: float = float("inf")
    """The pod with the lowest value is the chief."""
    replica: int = 0


def assign_ranks(tree: Tree) -> list[RankedPod]:
    """Return the tree's pods in rank order, after any leader that has no rank."""
    return sorted(
        _rank_tree(tree, None),
        key=lambda ranked: (
            ranked.replica,
            ranked.rank if ranked.rank is not None else -1 if ranked.precedence < 0 else float("inf"),
            natural_order(ranked.pod.name) if ranked.rank is None else ranked.pod.name,
        ),
    )


def chief_of(ranked_pods: list[RankedPod]) -> Pod | None:
    """Return the pod that leads the job. If the chief was replaced, that is the newest live pod."""

    def order(ranked: RankedPod) -> tuple[float, bool, float]:
        leads = ranked.precedence != float("inf")
        absent = not ranked.pod.is_allocated if leads else ranked.pod.node is None or ranked.pod.finished
        return ranked.precedence, absent, -(ranked.pod.created_at or 0) if leads else not ranked.pod.gpu_request

    return min(ranked_pods, key=order).pod if ranked_pods else None


def _rank_tree(tree: Tree, processes: int | None) -> list[RankedPod]:
    member = tree.member
    if isinstance(member, Pod):
        return [RankedPod(pod=pod) for pod in tree.pods()]
    processes = processes or member.processes_per_node
    if member.adapter and member.adapter.replica_id:
        return _rank_workload(member, [(pod, member.adapter.replica_id(pod)) for pod in tree.pods()], processes)
    return [ranked for child in tree.children for ranked in _rank_tree(child, processes)]


def _rank_workload(workload: Workload, pod_ids: list[tuple[Pod, ReplicaId]], processes: int | None) -> list[RankedPod]:
    adapter = workload.adapter
    assert adapter
    sizes = {pod_set.role: pod_set.replica_size for pod_set in workload.pod_sets or ()}
    offsets = _first_ranks(workload, pod_ids)
    ranked_pods = []
    for pod, replica_id in pod_ids:
        rank = None
        if replica_id.index is not None and replica_id.role in offsets:
            offset = offsets[replica_id.role] + replica_id.replica * sizes.get(replica_id.role, 1)
            rank = replica_id.index + (0 if adapter.ranks_per_replica else offset)
        if (replica_id.role, replica_id.replica, replica_id.index) == workload.coordinator:
            precedence = -100.0
        elif replica_id.role in adapter.chief and not replica_id.index and not replica_id.replica:
            precedence = adapter.chief.index(replica_id.role) - len(adapter.chief)
        else:
            precedence = replica_id.replica if rank == 0 and not adapter.replaces_pods else float("inf")
        replica = replica_id.replica if adapter.ranks_per_replica else 0
        ranked_pods.append(RankedPod(pod, replica_id.role or None, rank, processes, precedence, replica))
    return ranked_pods


def _first_ranks(workload: Workload, pod_ids: list[tuple[Pod, ReplicaId]]) -> dict[str, int]:
    """Return the rank of the first pod of each role that has ranks."""
    adapter = workload.adapter
    assert adapter
    if workload.pod_sets is None:
        counts = dict(Counter(replica_id.role for _, replica_id in pod_ids))
        with_gpus = sorted({replica_id.role for pod, replica_id in pod_ids if pod.gpu_request})
    else:
        counts = {pod_set.role: pod_set.count for pod_set in workload.pod_sets}
        with_gpus = [pod_set.role for pod_set in workload.pod_sets if pod_set.gpu_request]
    roles = adapter.ranked_roles
    if roles is None:
        eligible = [role for role in counts if role in with_gpus or role == "master" or not with_gpus]
        roles = tuple(sorted(eligible, key=lambda role: role not in adapter.chief))
    if workload.launcher_is_worker:
        roles = ("launcher", *roles)
    offsets, next_rank = {}, 0
    for role in roles:
        offsets[role] = next_rank
        next_rank += counts.get(role, 0)
    return offsets
