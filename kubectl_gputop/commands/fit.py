"""`fit`: what the user can get now, and whether a job would start."""

from collections import defaultdict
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
from kubectl_gputop.model.units import natural_order, pluralize
from kubectl_gputop.scheduling import kueue
from kubectl_gputop.scheduling.blockers import with_blockers
from kubectl_gputop.scheduling.placement import NODES_UNREAD, PODS_UNREAD, node_fit, place_gang
from kubectl_gputop.scheduling.quotas import ask_quotas
from kubectl_gputop.scheduling.submissions import Submission, with_runtime

_DEFAULT_GPU = "nvidia.com/gpu"
_DRA_UNCHECKED = "GPUs that only DRA offers are not modelled"


class FitQuery(Struct, frozen=True, kw_only=True):
    """The workloads of a file, or the job that the flags describe. With neither, only the nodes are narrowed."""

    namespace: str
    resources: GpuResources
    submissions: Sequence[Submission] = ()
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


def report_fit(snapshot: Snapshot, lookups: Lookups, query: FitQuery) -> FitReport:
    if query.submissions:
        return _fit_manifest(snapshot, lookups, query)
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
    admission = admit(lookups, query.namespace, ())
    return FitReport(
        header=_header(snapshot, lookups, query.namespace),
        nodes=tuple(nodes),
        quotas=admission.quotas,
        unchecked=(*unchecked, *admission.unchecked),
    )


def _fit_flags(snapshot: Snapshot, lookups: Lookups, query: FitQuery) -> FitReport:
    """Ask about the job that the flags describe. They name no vendor, so each GPU resource of the nodes is tried."""
    capacity = snapshot.cluster.capacity
    excluded = _excluded_nodes(capacity.nodes or (), query)
    names = _whole_gpus((node for node in capacity.nodes or () if node.name not in excluded), query)
    options = [_pod_set(query, name) for name in names or [_DEFAULT_GPU]]
    gangs = [[replace(pods, demand=replace(pods.demand, excluded_nodes=excluded))] for pods in options]
    gang, placement = min(((gang, place_gang(gang, capacity)) for gang in gangs), key=lambda pair: _distance(pair[1]))
    if capacity.nodes is not None and not names and lookups.may_have_dra_gpus():
        placement = Placement(unchecked=(_DRA_UNCHECKED,))
    return _report(snapshot, lookups, query.namespace, gang, admit(lookups, query.namespace, gang), placement)


def _fit_manifest(snapshot: Snapshot, lookups: Lookups, query: FitQuery) -> FitReport:
    """Ask whether all workloads of a file would start together."""
    capacity, reader = snapshot.cluster.capacity, DemandReader(query.resources)
    placed = (
        replace(submission, namespace=submission.namespace or query.namespace) for submission in query.submissions
    )
    submissions = [with_runtime(submission, lookups, reader) for submission in placed]
    gang = [pods for submission in submissions for pods in submission.gang or ()]
    admission, placement = _admit_all(lookups, submissions), place_gang(gang, capacity)
    if capacity.nodes is not None and any(submission.queue for submission in submissions):
        has_taints = any(node.taints for node in capacity.nodes if node.gpu_resources)
        placement = kueue.with_flavors_unchecked(placement, lookups, has_taints)
    if any(submission.gang is None for submission in submissions):
        placement = replace(placement, pods_placed=None)
    return _report(snapshot, lookups, submissions[0].namespace, gang, admission, placement)


def admit(lookups: Lookups, namespace: str, gang: Sequence[PodSet], queue: str | None = None) -> Admission:
    """Ask the queue and then the quotas, as the cluster does. Without any pods, list the namespace's limits."""
    if not gang:
        queues = kueue.queue_limits(lookups, namespace)
    else:
        queues = kueue.ask_queue(lookups, namespace, gang, queue) if queue else Admission()
    return combine([queues, ask_quotas(lookups, namespace, gang)])


def _admit_all(lookups: Lookups, submissions: Sequence[Submission]) -> Admission:
    by_queue: dict[tuple[str, str | None], list[PodSet]] = defaultdict(list)
    for submission in submissions:
        by_queue[submission.namespace or "", submission.queue] += submission.gang or ()
    admissions = [_held_by_its_spec(submission) for submission in submissions]
    admissions += [admit(lookups, namespace, gang, queue) for (namespace, queue), gang in by_queue.items()]
    if len(by_queue) > len({namespace for namespace, _ in by_queue}):
        admissions.append(Admission(unchecked=("the workloads of different queues were not added up for the quotas",)))
    return combine(admissions)


def _held_by_its_spec(submission: Submission) -> Admission:
    if submission.gang is None:
        return Admission(unchecked=(f"the pods of {submission.name} cannot be told from its spec",))
    if submission.suspended and not submission.queue:
        summary = f"{submission.name} is suspended, and names no queue that would resume it."
        return Admission(obstacle=Explanation(cause=Cause.SUSPENDED, summary=summary))
    if any(pods.demand.scheduling_gates for pods in submission.gang) and not submission.queue:
        summary = f"The pods of {submission.name} have scheduling gates, and wait until those are removed."
        return Admission(obstacle=Explanation(cause=Cause.GATED, summary=summary))
    return Admission()


def _report(
    snapshot: Snapshot,
    lookups: Lookups,
    namespace: str | None,
    gang: Sequence[PodSet],
    admission: Admission,
    placement: Placement,
) -> FitReport:
    if not admission.obstacle:
        placement = with_blockers(placement, gang, snapshot.cluster, lookups)
    unchecked = tuple(dict.fromkeys((*admission.unchecked, *placement.unchecked)))
    fits: bool | None
    if obstacle := admission.obstacle or placement.obstacle:
        fits, explanation = False, replace(obstacle, summary=f"It would not start now. {obstacle.summary}")
    elif unchecked:
        summary = f"No obstacle was found, but it is not certain to start: {'; '.join(unchecked)}."
        fits, explanation = None, Explanation(cause=Cause.UNKNOWN, summary=summary)
    else:
        summary = f"It would start now: there is room for {pluralize(sum(pods.count for pods in gang), 'pod')}."
        fits, explanation = True, Explanation(cause=Cause.NONE, summary=summary)
    return FitReport(
        header=_header(snapshot, lookups, namespace),
        explanation=explanation,
        fits=fits,
        pods_placed=placement.pods_placed,
        nodes=placement.nodes,
        quotas=admission.quotas,
        unchecked=unchecked,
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
    models = {node.model for node in nodes}
    # A10 means the A10 where there is one, and not the A100 too.
    matching = {model for model in models if query.model and has_words(model, query.model)}
    matching = matching or {model for model in models if model_words(query.model) in model_words(model)}
    outside = {node.name: "outside the node selector" for node in nodes if not query.node_selector.matches(node.labels)}
    return outside | {node.name: f"not the model {query.model}" for node in nodes if node.model not in matching}
