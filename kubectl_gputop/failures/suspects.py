"""Finds the nodes on which unrelated jobs keep failing first."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from kubectl_gputop.failures.attempts import last_attempt
from kubectl_gputop.failures.diagnosis import diagnose
from kubectl_gputop.model.explanations import Cause
from kubectl_gputop.model.jobs import Job, Status
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.units import DAY

_MIN_UNRELATED = 3
_TIMES_THE_MEAN = 4
_TIMES_THE_RATE = 2


def origin_of(job: Job) -> tuple[str, str]:
    """Return what related jobs share: their owner, or else their namespace and the first word of their name."""
    return (job.owner.casefold(), "") if job.owner else (job.namespace, re.split(r"[-.\d]", job.name)[0])


def node_of_failure(job: Job, now: float, causes: Collection[Cause] = tuple(Cause)) -> str | None:
    """Return the node on which a job's statuses show that it failed first, if it failed for one of these causes."""
    if not (attempt := last_attempt(job, now)):
        return None
    diagnosis, pods = diagnose(attempt), [participant.instance.pod for participant in attempt.participants]
    nodes = {pod.node for pod in pods if diagnosis.pod in (None, pod.name)}
    return nodes.pop() if len(nodes) == 1 and diagnosis.cause in causes else None


def first_failed_node(job: Job, now: float) -> str | None:
    """Return the node of a job's failure, unless its statuses show a cause of its own."""
    return node_of_failure(job, now, (Cause.ERROR, Cause.UNKNOWN))


def suspect_nodes(jobs: Iterable[Job], nodes: Collection[Node], now: float) -> dict[str, list[Job]]:
    """Return the nodes that stand out in the last day, each with the jobs that failed first there."""
    recent = [job for job in jobs if job.uses_gpus and (not job.finished or (job.finished_at or 0) > now - DAY)]
    failed = [job for job in recent if job.status is Status.FAILED]
    if len(set(map(origin_of, failed))) < _MIN_UNRELATED:
        return {}
    by_node: dict[str, list[Job]] = defaultdict(list)
    for job in failed:
        if node := first_failed_node(job, now):
            by_node[node].append(job)
    counts = Counter({node: len(set(map(origin_of, jobs))) for node, jobs in by_node.items()})
    hosted = Counter(node for job in recent for node in {instance.pod.node for instance in job.instances} if node)
    other_nodes = sum(node.has_gpus for node in nodes) - 1

    def stands_out(node: str) -> bool:
        elsewhere = counts.total() - counts[node]
        # A node that takes most of the jobs also has most of the failures.
        other_rate = elsewhere / max(1, hosted.total() - hosted[node])
        has_high_rate = len(by_node[node]) / hosted[node] >= _TIMES_THE_RATE * other_rate
        return (
            other_nodes > 0
            and counts[node] >= max(_MIN_UNRELATED, _TIMES_THE_MEAN * elsewhere / other_nodes)
            and has_high_rate
        )

    return {node: jobs for node, jobs in by_node.items() if stands_out(node)}
