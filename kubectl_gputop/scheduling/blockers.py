"""Picks a few idle jobs whose release would let a gang start."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from kubectl_gputop.model.amounts import Amounts
from kubectl_gputop.model.cluster import ClusterState
from kubectl_gputop.model.explanations import Blocker, Cause, Evidence
from kubectl_gputop.model.jobs import Job, JobKey
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.pods import PodSet
from kubectl_gputop.model.scheduling import Placement
from kubectl_gputop.scheduling.packing import PackingItem, Room, copies, pack
from kubectl_gputop.scheduling.placement import packing_items, released


def with_blockers(placement: Placement, gang: Sequence[PodSet], cluster: ClusterState, lookups: Lookups) -> Placement:
    """Add the idle jobs that are in the way. Only a full or fragmented cluster is worth the request for samples."""
    obstacle, nodes = placement.obstacle, cluster.capacity.nodes or ()
    if not (obstacle and obstacle.cause in (Cause.FULL, Cause.FRAGMENTED)):
        return placement
    items = packing_items(gang, nodes)
    candidates = [node.name for node in nodes if node.gpu_resources and _gains_pods_if_emptied(node, items)]
    if not (candidates and (idle := lookups.idle_jobs(cluster, candidates))):
        return placement
    if blockers := choose_blockers(items, nodes, idle.jobs):
        note = placement.unchecked and f"Freeing GPUs may not be enough: {'; '.join(placement.unchecked)}."
    elif idle.unknown_reason:
        note = f"Idle jobs are unknown: {idle.unknown_reason}"
    else:
        note = "Stopping the jobs that are known to be idle would not make room."
    evidence = (*obstacle.evidence, Evidence(source="nodes", text=note)) if note else obstacle.evidence
    return replace(placement, obstacle=replace(obstacle, blockers=tuple(blockers), evidence=evidence))


def _gains_pods_if_emptied(node: Node, items: Sequence[PackingItem]) -> bool:
    accepted = (item for item in items if node.name in item.nodes)
    return any(copies(item.requests, node.allocatable) > copies(item.requests, node.free) for item in accepted)


def choose_blockers(items: Sequence[PackingItem], nodes: Sequence[Node], idle_jobs: Sequence[Job]) -> list[Blocker]:
    """Return a set from which no job can be spared, or nothing if all of them together are not enough."""
    # The search packs many times, so it leaves out the nodes that could take no pod in any case.
    best_case = _released(idle_jobs, {node.name: node.free for node in nodes})
    room = {
        node.name: node.free
        for node in nodes
        if any(node.name in item.nodes and copies(item.requests, best_case[node.name]) for item in items)
    }
    items = [item._replace(nodes=item.nodes.intersection(room)) for item in items]

    def fits_without(jobs: Iterable[Job]) -> bool:
        return bool(pack(items, _released(jobs, room)).fits)

    if not fits_without(idle_jobs):
        return []
    # If no selection of nodes is enough, the jobs' pods without GPUs are in the way too.
    chosen = next(filter(fits_without, _growing_selections(items, room, idle_jobs)), list(idle_jobs))
    for job in sorted(chosen, key=_worth):
        if fits_without(others := [other for other in chosen if other is not job]):
            chosen = others
    return [blocker for job in chosen for blocker in _blockers_of(job, room)]


def _growing_selections(items: Sequence[PackingItem], room: Room, idle_jobs: Sequence[Job]) -> Iterator[list[Job]]:
    """Yield the idle jobs of the node that is cheapest to clear, then those of the two cheapest, and so on."""
    jobs_by_node: dict[str, list[Job]] = defaultdict(list)
    for job in sorted(idle_jobs, key=_worth, reverse=True):
        for name in sorted(room.keys() & {pod.node for pod in job.allocated_pods()}):
            jobs_by_node[name].append(job)
    chosen: dict[JobKey, Job] = {}
    for name in sorted(jobs_by_node, key=lambda name: _cost(items, name, room[name], jobs_by_node[name])):
        chosen |= {job.key: job for job in jobs_by_node[name]}
        yield list(chosen.values())


def _worth(job: Job) -> tuple[float, float]:
    return job.allocated.gpus + job.allocated.shares, job.idleness.seconds if job.idleness else 0


def _released(jobs: Iterable[Job], room: Room) -> Room:
    return released((instance.pod for job in jobs for instance in job.instances), room)


def _cost(items: Sequence[PackingItem], node: str, free: Amounts, jobs: Sequence[Job]) -> tuple[float, float]:
    """Return how many jobs, and then GPUs, must go for each pod that the node gains."""
    item = max((item for item in items if node in item.nodes), key=lambda item: len(item.requests))
    before = copies(item.requests, free)
    for count in range(1, len(jobs) + 1):
        after = copies(item.requests, _released(jobs[:count], {node: free})[node])
        if (gain := min(item.pods, after - before)) > 0:
            return count / gain, sum(_worth(job)[0] for job in jobs[:count]) / gain
    return math.inf, 0


def _blockers_of(job: Job, room: Room) -> list[Blocker]:
    gpus: Counter[str] = Counter()
    for instance in job.instances:
        if instance.pod.is_allocated and instance.pod.node and instance.pod.node in room:
            gpus[instance.pod.node] += instance.allocated.gpus + math.ceil(instance.allocated.shares)
    shown = +gpus or gpus
    return [Blocker(job=job, node=node, gpus=count, idle_seconds=_worth(job)[1]) for node, count in shown.items()]
