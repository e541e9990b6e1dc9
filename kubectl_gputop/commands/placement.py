"""Asks the nodes whether some pods would fit, and which idle jobs are in their way."""

from collections.abc import Sequence

from msgspec.structs import replace

from kubectl_gputop.analysis.blockers import choose_blockers
from kubectl_gputop.analysis.packing import Role, copies
from kubectl_gputop.analysis.placement import place_gang, roles_of
from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.collect.capacity import CapacityReader
from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.collect.informer_factory import InformerFactory
from kubectl_gputop.collect.lookups import Lookups
from kubectl_gputop.collect.sources import ScrapeSource
from kubectl_gputop.commands.idle import IdleQuery, list_idle_jobs
from kubectl_gputop.discovery.constraints import read_equal_pods
from kubectl_gputop.discovery.workloads import UNREADABLE
from kubectl_gputop.kube.client import KubeClient
from kubectl_gputop.metrics.pod_exec import ExecSource
from kubectl_gputop.metrics.source import MetricsSource, NoSource
from kubectl_gputop.model.capacity import ClusterCapacity, NodeCapacity
from kubectl_gputop.model.errors import GputopError, UsageError
from kubectl_gputop.model.explanations import Cause, Evidence
from kubectl_gputop.model.jobs import Job, Status
from kubectl_gputop.model.scheduling import Demand, Placement
from kubectl_gputop.rules.context import RuleOptions
from kubectl_gputop.rules.idle import IDLE

NODES_UNREAD = Placement(unchecked=("the nodes could not be listed",))


def place(lookups: Lookups, source: MetricsSource, demands: Sequence[Demand]) -> Placement:
    reader = CapacityReader(lookups)
    cluster = reader.read()
    if cluster is None:
        return NODES_UNREAD
    return with_blockers(place_on(lookups, cluster, demands), lookups, reader.client, source, cluster, demands)


def place_on(lookups: Lookups, cluster: ClusterCapacity, demands: Sequence[Demand]) -> Placement:
    try:
        gang = [read_equal_pods(lookups.resources, demand) for demand in demands if demand.count]
    except UNREADABLE:
        return Placement(unchecked=("the pod template is malformed",))
    return place_gang(gang, cluster)


def with_blockers(
    placement: Placement,
    lookups: Lookups,
    client: KubeClient,
    source: MetricsSource,
    cluster: ClusterCapacity,
    demands: Sequence[Demand],
) -> Placement:
    """Only a full or fragmented cluster is worth the request for samples."""
    obstacle = placement.obstacle
    has_history = not isinstance(source, NoSource | ScrapeSource | ExecSource)
    if not (obstacle and obstacle.cause in (Cause.FULL, Cause.FRAGMENTED) and has_history):
        return placement
    roles = roles_of([read_equal_pods(lookups.resources, demand) for demand in demands if demand.count], cluster.nodes)
    candidates = tuple(node.name for node in cluster.nodes if _could_gain_pods(node, roles))
    if not candidates:
        return placement
    idle_jobs, doubt = _idle_jobs(lookups, client, source, candidates)
    blockers = choose_blockers(roles, cluster.nodes, idle_jobs)
    if blockers:
        note = placement.unchecked and f"Freeing GPUs may not be enough: {'; '.join(placement.unchecked)}."
    else:
        note = f"Idle jobs are unknown: {doubt}" if doubt else "No set of idle jobs was found that would make room."
    evidence = (*obstacle.evidence, Evidence(source="nodes", text=note)) if note else obstacle.evidence
    return replace(placement, obstacle=replace(obstacle, blockers=tuple(blockers), evidence=evidence))


def _could_gain_pods(node: NodeCapacity, roles: Sequence[Role]) -> bool:
    return bool(node.gpu_resources) and any(
        node.name in role.nodes and copies(role.requests, node.allocatable) > copies(role.requests, node.free)
        for role in roles
    )


def _idle_jobs(
    lookups: Lookups, client: KubeClient, source: MetricsSource, nodes: tuple[str, ...]
) -> tuple[list[Job], str | None]:
    """The wholly idle jobs on these nodes, and why there may be more."""
    query = IdleQuery(selection=Selection(node_names=nodes, whole_jobs=True), options=RuleOptions(), with_hangs=False)
    request = replace(query.snapshot_request(), owner_key=lookups.owner_key, with_namespaces=True, with_memory=False)
    try:
        with Collector(InformerFactory(client), source, request, lookups.resources) as collector:
            idle = list_idle_jobs(collector.snapshot(), collector.history, query)
    except UsageError:
        raise
    except GputopError as error:
        return [], str(error)
    # A job that is not yet Running is idle because it waits for its other pods. It may be the very job that asks.
    jobs = [
        job
        for job in idle.jobs
        if job.status is Status.RUNNING
        and any(finding.id == IDLE.id and not finding.exempted_by for finding in job.findings)
    ]
    return jobs, next(iter(idle.unknown_reasons), None)
