"""`fit`: what the user can get now, and whether a job would start."""

import re
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.analysis.placement import node_fit, with_admitted_tolerations
from kubectl_gputop.collect.capacity import CapacityReader
from kubectl_gputop.collect.lookups import Lookups
from kubectl_gputop.commands.admission import admit
from kubectl_gputop.commands.placement import NODES_UNREAD, place_on, with_blockers
from kubectl_gputop.commands.submissions import Submission
from kubectl_gputop.discovery.api_types import Unstructured
from kubectl_gputop.discovery.claims import read_slice
from kubectl_gputop.discovery.demands import demand_of
from kubectl_gputop.metrics.source import MetricsSource
from kubectl_gputop.model.capacity import POD_SLOTS, ClusterCapacity, EqualPods, NodeCapacity
from kubectl_gputop.model.explanations import Cause, Explanation
from kubectl_gputop.model.resource_names import ResourceType
from kubectl_gputop.model.results import Header, Result
from kubectl_gputop.model.scheduling import Admission, Demand, NodeFit, Placement, Quota
from kubectl_gputop.model.selectors import Selector
from kubectl_gputop.model.units import natural_order, pluralize
from kubectl_gputop.threads import spawn

_DEFAULT_GPU = "nvidia.com/gpu"
_DRA_UNCHECKED = "GPUs that only DRA offers are not modelled"


class FitQuery(Struct, frozen=True, kw_only=True):
    """The job that the flags describe. Without `gpus` there is none, and only the nodes are narrowed."""

    namespace: str
    gpus: int | None = None
    pods: int = 1
    cpu: str | None = None
    memory: str | None = None
    model: str | None = None
    node_selector: Selector = Selector()


class FitReport(Result, frozen=True, kw_only=True):
    """The result of `fit`."""

    explanation: Explanation | None = None
    """None if no job was asked about."""
    fits: bool | None = None
    pods_placed: int | None = None
    nodes: tuple[NodeFit, ...] = ()
    quotas: tuple[Quota, ...] = ()
    unchecked: tuple[str, ...] = ()


def survey(lookups: Lookups, query: FitQuery) -> FitReport:
    """What each GPU node could do for pods of one GPU, and the namespace's quotas."""
    pending_admission = spawn(admit, lookups, query.namespace, ())
    cluster = CapacityReader(lookups).read()
    nodes, unchecked = [], NODES_UNREAD.unchecked
    if cluster:
        for node in sorted(_narrowed(cluster, query).nodes, key=lambda node: natural_order(node.name)):
            if not node.excluded and (names := _whole_gpus(lookups, [node])[:1]):
                requests = {names[0]: 1.0, POD_SLOTS: 1}
                pods = EqualPods(count=1, requests=requests, gpu_resources=tuple(names), is_template=True)
                nodes.append(node_fit(with_admitted_tolerations(pods), node, cluster.sees_pods))
        unchecked = () if cluster.sees_pods else ("the pods on the nodes could not all be read",)
        if not nodes and _may_have_dra_gpus(lookups):
            unchecked += (_DRA_UNCHECKED,)
    admission = pending_admission.result()
    return FitReport(
        header=_header(lookups, query.namespace),
        nodes=tuple(nodes),
        quotas=admission.quotas,
        unchecked=(*unchecked, *admission.unchecked),
    )


def fit_flags(lookups: Lookups, source: MetricsSource, query: FitQuery) -> FitReport:
    """The flags name no vendor, so each GPU resource of the matching nodes is tried."""
    reader = CapacityReader(lookups)
    demands, placement = [_demand(query, _DEFAULT_GPU)], NODES_UNREAD
    if cluster := reader.read():
        cluster = _narrowed(cluster, query)
        names = _whole_gpus(lookups, [node for node in cluster.nodes if not node.excluded])
        options = [[_demand(query, name)] for name in names] or [demands]
        demands, placement = min(
            ((option, place_on(lookups, cluster, option)) for option in options), key=lambda pair: _distance(pair[1])
        )
        if not names and _may_have_dra_gpus(lookups):
            placement = Placement(unchecked=(_DRA_UNCHECKED,))
    admission = admit(lookups, query.namespace, demands)
    if cluster and not admission.obstacle:
        placement = with_blockers(placement, lookups, reader.client, source, cluster, demands)
    return _report(lookups, query.namespace, query.pods, [admission], placement)


def fit_manifest(lookups: Lookups, source: MetricsSource, submissions: Sequence[Submission]) -> FitReport:
    """All workloads of the file must start together. Each submission must have its namespace."""
    reader = CapacityReader(lookups)
    pending_cluster = spawn(reader.read)
    by_queue: dict[tuple[str, str | None], list[Demand]] = {}
    for submission in submissions:
        by_queue.setdefault((submission.namespace or "", submission.queue), []).extend(submission.demands or ())
    admissions = [_own_obstacles(submission) for submission in submissions]
    admissions += [admit(lookups, namespace, demands, queue) for (namespace, queue), demands in by_queue.items()]
    if len(by_queue) > len({namespace for namespace, _ in by_queue}):
        admissions.append(Admission(unchecked=("the workloads of different queues were not added up for the quotas",)))
    demands = [demand for submission in submissions for demand in submission.demands or ()]
    cluster = pending_cluster.result()
    placement = place_on(lookups, cluster, demands) if cluster else NODES_UNREAD
    if cluster and any(submission.queue for submission in submissions):
        has_taints = any(node.taints for node in cluster.nodes if node.gpu_resources)
        placement = _with_flavor_doubts(lookups, placement, has_taints)
    if any(submission.demands is None for submission in submissions):
        placement = replace(placement, pods_placed=None)
    if cluster and not any(admission.obstacle for admission in admissions):
        placement = with_blockers(placement, lookups, reader.client, source, cluster, demands)
    return _report(lookups, submissions[0].namespace, sum(demand.count for demand in demands), admissions, placement)


def _own_obstacles(submission: Submission) -> Admission:
    if submission.demands is None:
        return Admission(unchecked=(f"the pods of {submission.name} cannot be told from its spec",))
    if submission.suspended and not submission.queue:
        summary = f"{submission.name} is suspended, and names no queue that would resume it."
        return Admission(obstacle=Explanation(cause=Cause.SUSPENDED, summary=summary))
    if any(demand.spec.get("schedulingGates") for demand in submission.demands) and not submission.queue:
        summary = f"The pods of {submission.name} have scheduling gates, and wait until those are removed."
        return Admission(obstacle=Explanation(cause=Cause.GATED, summary=summary))
    return Admission()


def _with_flavor_doubts(lookups: Lookups, placement: Placement, has_taints: bool) -> Placement:
    """Kueue adds a flavor's node labels and tolerations to the pods that it admits."""
    resource = lookups.resource_of(("kueue.x-k8s.io", "ResourceFlavor"))
    flavors = lookups.objects(resource, None, Unstructured, lambda flavor: flavor.spec) if resource else []
    if flavors is not None and not any(flavor.get("nodeLabels") or flavor.get("tolerations") for flavor in flavors):
        return placement
    may_tolerate = flavors is None or any(flavor.get("tolerations") for flavor in flavors)
    return replace(
        placement,
        obstacle=None if may_tolerate and has_taints else placement.obstacle,
        unchecked=(*placement.unchecked, "the node labels and tolerations of Kueue's flavors are not modelled"),
    )


def _report(
    lookups: Lookups, namespace: str | None, pods: int, admissions: Sequence[Admission], placement: Placement
) -> FitReport:
    verdicts: list[Admission | Placement] = [*admissions, placement]
    unchecked = tuple(dict.fromkeys(clause for verdict in verdicts for clause in verdict.unchecked))
    fits: bool | None
    if obstacle := next((verdict.obstacle for verdict in verdicts if verdict.obstacle), None):
        fits, explanation = False, replace(obstacle, summary=f"It would not start now. {obstacle.summary}")
    elif unchecked:
        summary = f"No obstacle was found, but it is not certain to start: {'; '.join(unchecked)}."
        fits, explanation = None, Explanation(cause=Cause.UNKNOWN, summary=summary)
    else:
        summary = f"It would start now: there is room for {pluralize(pods, 'pod')}."
        fits, explanation = True, Explanation(cause=Cause.NONE, summary=summary)
    return FitReport(
        header=_header(lookups, namespace),
        explanation=explanation,
        fits=fits,
        pods_placed=placement.pods_placed,
        nodes=placement.nodes,
        quotas=tuple(dict.fromkeys(quota for admission in admissions for quota in admission.quotas)),
        unchecked=unchecked,
    )


def _header(lookups: Lookups, namespace: str | None) -> Header:
    client = lookups.client
    return Header(now=client.transport.now(), context=client.context, namespace=namespace, warnings=lookups.warnings)


def _demand(query: FitQuery, gpu_resource: str) -> Demand:
    amounts = {gpu_resource: query.gpus, "cpu": query.cpu, "memory": query.memory}
    limits = {name: str(amount) for name, amount in amounts.items() if amount}
    spec = {
        "containers": [{"name": "main", "resources": {"requests": limits, "limits": limits}}],
        "tolerations": [{"key": gpu_resource, "operator": "Exists", "effect": "NoSchedule"}],
    }
    return demand_of({"spec": spec}, query.pods)


def _distance(placement: Placement) -> tuple[int, int, int]:
    """Orders placements by how near they come to a fit."""
    causes = [None, Cause.STRANDED, Cause.FRAGMENTED, Cause.FULL, Cause.TOO_LARGE, Cause.NO_MATCHING_NODE]
    cause = Cause(placement.obstacle.cause) if placement.obstacle else None
    return causes.index(cause), len(placement.unchecked), -(placement.pods_placed or 0)


def _whole_gpus(lookups: Lookups, nodes: Sequence[NodeCapacity]) -> list[str]:
    names = {name for node in nodes for name in node.gpu_resources}
    return sorted(name for name in names if lookups.resources.resource_type(name) is ResourceType.GPU)


def _may_have_dra_gpus(lookups: Lookups) -> bool:
    resource = lookups.resource_of(("resource.k8s.io", "ResourceSlice"))
    slices = lookups.objects(resource, None, Unstructured, read_slice) if resource else []
    return slices is None or any(resource_slice.gpus for resource_slice in slices)


def _narrowed(cluster: ClusterCapacity, query: FitQuery) -> ClusterCapacity:
    def words(text: str | None) -> str:
        return " ".join(re.findall(r"[a-z0-9]+", (text or "").lower()))

    wanted, models = words(query.model), {node.model for node in cluster.nodes}
    # A10 means the A10 where there is one, and not the A100 too.
    matching = {model for model in models if f" {wanted} " in f" {words(model)} " and wanted}
    matching = matching or {model for model in models if wanted in words(model)}

    def exclusion(node: NodeCapacity) -> str | None:
        if node.model not in matching:
            return f"not the model {query.model}"
        return None if query.node_selector.matches(node.labels) else "outside the node selector"

    return replace(cluster, nodes=tuple(replace(node, excluded=exclusion(node)) for node in cluster.nodes))
