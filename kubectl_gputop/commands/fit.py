"""`fit`: what the user can get now, and whether a job would start."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.discovery.demands import DemandReader
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.model.explanations import Cause, Explanation
from kubectl_gputop.model.gpu_models import has_words, model_words
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.pods import PodSet
from kubectl_gputop.model.resource_names import ResourceType
from kubectl_gputop.model.results import Header, Result
from kubectl_gputop.model.scheduling import Admission, NodeFit, Placement, Quota, combine
from kubectl_gputop.model.selectors import Selector
from kubectl_gputop.model.units import join_truncated, natural_order, pluralize
from kubectl_gputop.scheduling.admission import admit_pods, admit_submissions, namespace_limits
from kubectl_gputop.scheduling.api_server import ApiServer
from kubectl_gputop.scheduling.blockers import with_blockers
from kubectl_gputop.scheduling.exported import estimate_free_gpus, with_exported_models
from kubectl_gputop.scheduling.placement import NODES_UNREAD, PODS_UNREAD, node_fit, place_gang
from kubectl_gputop.scheduling.priorities import ask_priorities
from kubectl_gputop.scheduling.room import place_admitted
from kubectl_gputop.scheduling.submissions import Submission, SubmissionFile, with_runtime

_DEFAULT_GPU = "nvidia.com/gpu"
_DRA_UNCHECKED = "GPUs that only DRA offers are not modelled"


class FitQuery(Struct, frozen=True, kw_only=True):
    """The workloads of a file, or the job that the flags describe. With neither, only the nodes are narrowed."""

    namespace: str
    resources: GpuResources
    file: SubmissionFile = SubmissionFile()
    dry_run: bool = False
    gpus: int | None = None
    pods: int = 1
    cpu: str | None = None
    memory: str | None = None
    model: str | None = None
    node_selector: Selector = Selector()


class FitReport(Result, frozen=True, kw_only=True):
    explanation: Explanation | None = None
    """None if no job was asked about."""
    fits: bool | None = None
    pods_placed: int | None = None
    nodes: tuple[NodeFit, ...] = ()
    quotas: tuple[Quota, ...] = ()
    unchecked: tuple[str, ...] = ()
    estimated: bool = False
    """The nodes' free GPUs come from the exporters' series."""


def report_fit(snapshot: Snapshot, lookups: Lookups, query: FitQuery) -> FitReport:
    if query.file.submissions:
        return _fit_manifest(snapshot, lookups, query)
    if (cluster := snapshot.cluster).capacity.nodes and (query.model or not query.gpus):
        capacity = replace(cluster.capacity, nodes=with_exported_models(snapshot, lookups))
        snapshot = replace(snapshot, cluster=replace(cluster, capacity=capacity))
    return _fit_flags(snapshot, lookups, query) if query.gpus else _survey(snapshot, lookups, query)


def _survey(snapshot: Snapshot, lookups: Lookups, query: FitQuery) -> FitReport:
    """Say what each GPU node could do for pods of one GPU, and list the namespace's quotas."""
    capacity = snapshot.cluster.capacity
    excluded = _excluded_nodes(capacity.nodes or (), query)
    nodes = [
        node_fit(_pod_set(replace(query, gpus=1), names[0]).demand, node, capacity.sees_pods)
        for node in sorted(capacity.nodes or (), key=lambda node: natural_order(node.name))
        if node.name not in excluded and (names := _whole_gpus([node], query))
    ]
    if capacity.nodes is None:
        unchecked = [NODES_UNREAD]
    else:
        unchecked = [] if capacity.sees_pods else [PODS_UNREAD]
        unchecked += [_DRA_UNCHECKED] if not nodes and lookups.may_have_dra_gpus() else []
    admission = namespace_limits(lookups, snapshot.cluster, query.namespace)
    estimates = _estimates(snapshot, lookups, query, 1)
    return FitReport(
        header=_header(snapshot, lookups, query.namespace),
        nodes=tuple(estimates or nodes),
        quotas=admission.quotas,
        unchecked=(*unchecked, *_unknown_models(capacity.nodes or (), query), *admission.unchecked),
        estimated=bool(estimates),
    )


def _fit_flags(snapshot: Snapshot, lookups: Lookups, query: FitQuery) -> FitReport:
    """Ask about the job that the flags describe. They name no vendor, so each GPU resource of the nodes is tried."""
    cluster, capacity = snapshot.cluster, snapshot.cluster.capacity
    excluded = _excluded_nodes(capacity.nodes or (), query)
    names = _whole_gpus((node for node in capacity.nodes or () if node.name not in excluded), query)
    options = [_pod_set(query, name) for name in names or [_DEFAULT_GPU]]
    gangs = [[replace(pods, demand=replace(pods.demand, excluded_nodes=excluded))] for pods in options]
    gang = min(gangs, key=lambda gang: _distance(place_gang(gang, capacity))) if len(gangs) > 1 else gangs[0]
    admission = admit_pods(lookups, cluster, query.namespace, gang)
    placement = place_admitted(admission, cluster, lookups)
    if capacity.nodes is not None and not names and lookups.may_have_dra_gpus():
        placement = Placement(unchecked=(_DRA_UNCHECKED,))
    if placement.obstacle and (unknown := _unknown_models(capacity.nodes or (), query)):
        placement = replace(placement, obstacle=None, unchecked=(*unknown, *placement.unchecked))
    return _report(snapshot, lookups, query, admission, placement)


def _fit_manifest(snapshot: Snapshot, lookups: Lookups, query: FitQuery) -> FitReport:
    """Ask whether all workloads of a file would start together."""
    cluster, reader = snapshot.cluster, DemandReader(query.resources)
    server = ApiServer(lookups, cluster, reader, query.file)
    placed = (replace(entry, namespace=entry.namespace or query.namespace) for entry in query.file.submissions)
    replies = [
        (server.ask if query.dry_run else server.predict)(with_runtime(entry, lookups, reader)) for entry in placed
    ]
    submissions = [submission for submission, _ in replies]
    queues = admit_submissions(lookups, cluster, submissions)
    if query.file.changes_queues:
        unknown = "the file's own queues and quotas are not modelled"
        queues = replace(queues, obstacle=None, unchecked=(unknown,), may_find_nodes=True)
    priorities = ask_priorities(lookups, queues.gang, query.file.names("PriorityClass"))
    admission = combine([*(verdict for _, verdict in replies), priorities, queues, _without_gpus(submissions)])
    placement = place_admitted(admission, cluster, lookups)
    if any(submission.pod_sets is None for submission in submissions):
        placement = replace(placement, pods_placed=None)
    query = replace(query, namespace=submissions[0].namespace or query.namespace)
    return _report(snapshot, lookups, query, admission, placement)


def _without_gpus(submissions: Sequence[Submission]) -> Admission:
    has_gpus = any(entry.pod_sets is None or any(pods.gpu_request for pods in entry.pod_sets) for entry in submissions)
    return Admission(unchecked=() if has_gpus else ("no request for a GPU was found in it",))


def _report(
    snapshot: Snapshot, lookups: Lookups, query: FitQuery, admission: Admission, placement: Placement
) -> FitReport:
    gang = admission.gang
    if not admission.obstacle:
        placement = with_blockers(placement, gang, snapshot.cluster, lookups)
    unchecked = tuple(dict.fromkeys((*admission.unchecked, *placement.unchecked)))
    gpus_per_pod = max((pods.gpu_request.amount.gpus for pods in gang), default=0)
    estimates = _estimates(snapshot, lookups, query, gpus_per_pod) if gpus_per_pod else []
    fits: bool | None
    if obstacle := admission.obstacle or placement.obstacle:
        fits, cause, sentences = False, obstacle.cause, ["It would not start now.", obstacle.summary]
    elif unchecked:
        fits, cause = None, Cause.UNKNOWN
        sentences = [f"Cannot tell whether it would start: {'; '.join(unchecked)}.", _in_words(estimates, gpus_per_pod)]
    else:
        room = f"It would start now: there is room for {pluralize(sum(pods.count for pods in gang), 'pod')}."
        fits, cause, sentences = True, Cause.NONE, [room, *admission.remarks, placement.remark or ""]
    explanation = obstacle or Explanation(cause=cause, summary="")
    return FitReport(
        header=_header(snapshot, lookups, query.namespace),
        explanation=replace(explanation, summary=" ".join(filter(None, sentences))),
        fits=fits,
        pods_placed=placement.pods_placed,
        nodes=tuple(estimates or placement.nodes),
        quotas=admission.quotas,
        unchecked=unchecked,
        estimated=bool(estimates),
    )


def _estimates(snapshot: Snapshot, lookups: Lookups, query: FitQuery, gpus_per_pod: int) -> list[NodeFit]:
    capacity = snapshot.cluster.capacity
    if (capacity.nodes is not None and capacity.sees_pods) or query.node_selector.terms:
        return []
    estimates = estimate_free_gpus(snapshot, lookups, gpus_per_pod)
    matching = _matching_models({estimate.model for estimate in estimates}, query.model)
    return [estimate for estimate in estimates if estimate.model in matching]


def _in_words(estimates: Sequence[NodeFit], gpus_per_pod: int) -> str:
    free, pods = sum(node.free_gpus or 0 for node in estimates), sum(node.pods or 0 for node in estimates)
    room = f"room for {pluralize(pods, 'pod')} of {pluralize(gpus_per_pod, 'GPU')}"
    return (
        f"By an estimate from the exporters' series, the nodes have {free} free, which is {room}." if estimates else ""
    )


def _header(snapshot: Snapshot, lookups: Lookups, namespace: str | None) -> Header:
    return lookups.completed(snapshot.header(namespace, snapshot.cluster.capacity.warnings))


def _pod_set(query: FitQuery, gpu_resource: str) -> PodSet:
    amounts = {gpu_resource: query.gpus, "cpu": query.cpu, "memory": query.memory}
    limits = {name: str(amount) for name, amount in amounts.items() if amount}
    spec = {
        "containers": [{"name": "main", "resources": {"requests": limits, "limits": limits}}],
        "tolerations": [{"key": gpu_resource, "operator": "Exists", "effect": "NoSchedule"}],
    }
    return DemandReader(query.resources).pod_set("", query.pods, {"spec": spec})


def _distance(placement: Placement) -> tuple[int, int, int]:
    """Order placements by how near they come to a fit."""
    causes = [None, Cause.STRANDED, Cause.FRAGMENTED, Cause.FULL, Cause.TOO_LARGE, Cause.NO_MATCHING_NODE]
    cause = Cause(placement.obstacle.cause) if placement.obstacle else None
    return causes.index(cause), len(placement.unchecked), -(placement.pods_placed or 0)


def _whole_gpus(nodes: Iterable[Node], query: FitQuery) -> list[str]:
    names = {name for node in nodes for name in node.gpu_resources}
    return sorted(name for name in names if query.resources.resource_type(name) is ResourceType.GPU)


def _excluded_nodes(nodes: Sequence[Node], query: FitQuery) -> dict[str, str]:
    """Return the nodes that `--model` or `--node-selector` rules out, each with the reason."""
    matching = _matching_models({node.model for node in nodes}, query.model)
    outside = {node.name: "outside the node selector" for node in nodes if not query.node_selector.matches(node.labels)}
    return outside | {node.name: f"not the model {query.model}" for node in nodes if node.model not in matching}


def _matching_models(models: set[str | None], text: str | None) -> set[str | None]:
    # A10 means the A10 where there is one, and not the A100 too.
    matching = {model for model in models if text and has_words(model, text)}
    return matching or {model for model in models if model_words(text) in model_words(model)}


def _unknown_models(nodes: Sequence[Node], query: FitQuery) -> list[str]:
    unknown = [
        node.name
        for node in nodes
        if node.gpu_resources and not node.model and query.node_selector.matches(node.labels)
    ]
    return [f"the GPU model of {join_truncated(unknown)} is not known"] if query.model and unknown else []
