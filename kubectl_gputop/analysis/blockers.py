"""Picks a few idle jobs whose release would let a gang start."""

import math
from collections.abc import Iterable, Mapping, Sequence

from kubectl_gputop.analysis.packing import Role, Room, after_placing, copies, pack
from kubectl_gputop.model.capacity import NodeCapacity
from kubectl_gputop.model.explanations import Blocker
from kubectl_gputop.model.jobs import Job


def choose_blockers(roles: Sequence[Role], nodes: Sequence[NodeCapacity], idle_jobs: Sequence[Job]) -> list[Blocker]:
    """Returns a set from which no job can be spared, or nothing if all of them together are not enough."""
    usable = {node.name: node for node in nodes if any(node.name in role.nodes for role in roles)}
    best_case = _released(idle_jobs, usable, {name: node.free for name, node in usable.items()})
    # The search packs many times, so it leaves out the nodes that could take no pod in any case.
    usable = {
        name: node
        for name, node in usable.items()
        if any(name in role.nodes and copies(role.requests, best_case[name]) for role in roles)
    }
    room = {name: node.free for name, node in usable.items()}
    roles = [role._replace(nodes=role.nodes.intersection(usable)) for role in roles]

    def fits_without(jobs: Iterable[Job]) -> bool:
        return bool(pack(roles, _released(jobs, usable, room)).fits)

    if not fits_without(idle_jobs):
        return []
    jobs_by_node: dict[str, list[Job]] = {}
    for job in sorted(idle_jobs, key=_worth, reverse=True):
        for name in sorted({pod.node for pod in job.allocated_pods() if pod.node and pod.node in usable}):
            jobs_by_node.setdefault(name, []).append(job)
    chosen: dict[object, Job] = {}
    for name in sorted(jobs_by_node, key=lambda name: _cost(roles, usable[name], jobs_by_node[name])):
        chosen |= {job.key: job for job in jobs_by_node[name]}
        if fits_without(chosen.values()):
            break
    else:  # Their pods without GPUs are in the way too.
        chosen = {job.key: job for job in idle_jobs}
    for job in sorted(chosen.values(), key=_worth):
        if fits_without(other for other in chosen.values() if other is not job):
            del chosen[job.key]
    return [blocker for job in chosen.values() for blocker in _blockers_of(job, usable)]


def _worth(job: Job) -> tuple[float, float]:
    return job.allocated.gpus + job.allocated.shares, job.idleness.seconds if job.idleness else 0


def _released(jobs: Iterable[Job], nodes: Mapping[str, NodeCapacity], room: Room) -> Room:
    released = dict(room)
    for job in jobs:
        for instance in job.instances:
            node = nodes.get(instance.pod.node or "")
            if node and (requests := node.pods.get(instance.pod.key)):
                released[node.name] = after_placing(requests, -1, released[node.name])
    return released


def _cost(roles: Sequence[Role], node: NodeCapacity, jobs: Sequence[Job]) -> tuple[float, float]:
    """How many jobs, and then GPUs, must go for each pod that the node gains."""
    role = max((role for role in roles if node.name in role.nodes), key=lambda role: len(role.requests))
    before = copies(role.requests, node.free)
    for count in range(1, len(jobs) + 1):
        free = _released(jobs[:count], {node.name: node}, {node.name: node.free})[node.name]
        if (gain := min(role.pods, copies(role.requests, free) - before)) > 0:
            return count / gain, sum(_worth(job)[0] for job in jobs[:count]) / gain
    return math.inf, 0


def _blockers_of(job: Job, nodes: Mapping[str, NodeCapacity]) -> list[Blocker]:
    gpus: dict[str, int] = {}
    for instance in job.instances:
        if instance.pod.node and instance.pod.node in nodes and instance.pod.is_allocated:
            held = instance.allocated.gpus + math.ceil(instance.allocated.shares)
            gpus[instance.pod.node] = gpus.get(instance.pod.node, 0) + held
    shown = {node: count for node, count in gpus.items() if count} or gpus
    return [Blocker(job=job, node=node, gpus=count, idle_seconds=_worth(job)[1]) for node, count in shown.items()]
