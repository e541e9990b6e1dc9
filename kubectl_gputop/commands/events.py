"""`events`: what happened to the GPUs and their jobs, from the objects that exist and from the ledger."""

from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from kubectl_gputop.accounting.job_timeline import JobRuns, job_entries, stall_entries
from kubectl_gputop.accounting.past import PendingCluster, in_words, ledger_warnings
from kubectl_gputop.accounting.timeline import job_runs, node_entries, rank_nodes, with_faults
from kubectl_gputop.analysis.samples import NodeNames
from kubectl_gputop.commands.job import JobList, JobTotals
from kubectl_gputop.model.cluster import ClusterState
from kubectl_gputop.model.errors import GputopError, NotFoundError, UsageError
from kubectl_gputop.model.ledger import COVERAGE_SLACK_SECONDS, Basis, Ledger, LedgerQuery, LedgerSource, Progress
from kubectl_gputop.model.pod_names import pod_prefix
from kubectl_gputop.model.results import Header
from kubectl_gputop.model.samples import MAX_SCRAPE_SECONDS
from kubectl_gputop.model.timeline import EventType, NodeIncidents, TimelineEntry
from kubectl_gputop.model.units import HOUR, utc_minute
from kubectl_gputop.model.warnings import ReportWarning, WarningCode

_ORDER = list(EventType)


class EventsQuery(Struct, frozen=True, kw_only=True):
    start: float
    end: float
    context: str = ""
    namespace: str | None = None
    node: str | None = None
    job_name: str | None = None
    kind: str | None = None
    gpu_resources: tuple[str, ...] = ()

    def ledger_query(self, cluster: PendingCluster) -> LedgerQuery:
        return LedgerQuery(
            start=self.start,
            end=self.end,
            namespace=self.namespace,
            pod_prefixes=(pod_prefix(self.job_name),) if self.job_name else (),
            gpu_resources=self.gpu_resources,
            with_capacity=True,
            with_holes=True,
            with_changes=True,
            with_spins=bool(self.job_name),
            with_idle_intervals=bool(self.job_name),
            cluster=cluster.state,
        )


class Timeline(JobList, frozen=True, kw_only=True):
    """The result of `events`, oldest first. Its jobs are those that exist, which the live screen can open."""

    start: float = 0
    end: float = 0
    covered_from: float | None = None
    subject: str = ""
    """What it is narrowed to, in words."""
    entries: tuple[TimelineEntry, ...] = ()
    nodes: tuple[NodeIncidents, ...] = ()


def read_events(
    source: LedgerSource,
    read_state: Callable[[], ClusterState],
    now: Callable[[], float],
    query: EventsQuery,
    progress: Progress,
) -> Timeline:
    """Read the ledger and the cluster's state side by side. Either alone gives a partial answer."""
    cluster = PendingCluster(read_state)
    try:
        ledger = source.ledger(query.ledger_query(cluster), progress)
        warnings = [*ledger_warnings(ledger), *_lacks(ledger, query)]
    except UsageError:
        raise
    except GputopError as error:
        if not cluster.state():
            raise GputopError(
                f"neither Prometheus nor the cluster could be read: {cluster.warnings()[0].message}"
            ) from error
        ledger = Ledger(source="none", basis=Basis.EXPORTER, covered_from=None, without_node_states=((0, query.end),))
        message = f"deleted jobs, XIDs and the nodes' earlier states are missing: {error}"
        warnings = [ReportWarning(WarningCode.NO_HISTORY, message)]
    header = Header(now=now(), context=query.context, namespace=query.namespace, source=ledger.source)
    return build_timeline(ledger, cluster.state(), header.with_warnings(*cluster.warnings(), *warnings), query)


def _lacks(ledger: Ledger, query: EventsQuery) -> Iterator[ReportWarning]:
    if ledger.covered_from is None or ledger.covered_from > query.start + COVERAGE_SLACK_SECONDS:
        before = f"before {utc_minute(ledger.covered_from)} UTC" if ledger.covered_from else "from this period"
        yield ReportWarning(
            WarningCode.NO_HISTORY,
            f"Prometheus has nothing {before}, so that time shows only the jobs and nodes that still exist.",
        )
    if ledger.covered_from and ledger.without_node_states:
        lacking = "restarts, the nodes' states and how deleted jobs ended are unknown"
        message = f"without kube-state-metrics' series, {lacking} for {in_words(ledger.without_node_states)}."
        yield ReportWarning(WarningCode.METRIC_ABSENT, message)
    if ledger.covered_from and not ledger.nodes_with_xids:
        yield ReportWarning(
            WarningCode.METRIC_ABSENT, "XIDs are unknown, since no exporter reports them.", partial=False
        )


def build_timeline(ledger: Ledger, state: ClusterState | None, header: Header, query: EventsQuery) -> Timeline:
    all_runs, nodes = job_runs(ledger, state), state.nodes if state else ()
    selected = _selected_runs(all_runs, query)
    # Where the samples begin or resume, so do the series of pods that had long been running.
    edges = (ledger.covered_from or query.start, *(end for _, end in (*ledger.missing, *ledger.holes)))
    unseen = [(edge - 1, edge + MAX_SCRAPE_SECONDS * (edge > query.start) + 1) for edge in edges]
    of_jobs = [entry for runs in selected for entry in job_entries(runs, unseen, query.end, header.now)]
    of_jobs += [entry for runs in selected if query.job_name for entry in stall_entries(runs)]
    names = NodeNames(nodes, ())
    with_gpus = {names.resolve(name) or name for name in ledger.gpu_nodes}
    with_gpus |= {node.name for node in nodes if node.has_gpus} | {pod.node for runs in all_runs for pod in runs.pods}
    of_nodes = [entry for entry in node_entries(ledger, nodes, all_runs) if entry.node in with_gpus or entry.xid]
    if query.namespace or query.job_name:
        of_nodes = list(_concerning(of_nodes, selected))
    entries = [*with_faults(of_jobs, of_nodes), *of_nodes]
    if query.node:
        entries = [entry for entry in entries if query.node in (entry.node, *entry.job_nodes)]
        if nodes and not entries and all(node.name != query.node for node in nodes):
            raise NotFoundError(f'no node "{query.node}", and nothing is known of one in this period.')
    shown = (entry for entry in entries if query.start <= entry.time <= query.end)
    with_xids = {names.resolve(name) or name for name in ledger.nodes_with_xids}
    ranking = rank_nodes(entries, (query.start, query.end), with_xids, has_states=not ledger.without_node_states)
    jobs = tuple(runs.job for runs in selected if runs.job)
    subjects = (query.job_name and f"job {query.job_name}", query.node and f"node {query.node}")
    return Timeline(
        header=header,
        jobs=jobs,
        totals=JobTotals.of(jobs),
        start=query.start,
        end=query.end,
        covered_from=ledger.covered_from,
        subject=" on ".join(filter(None, subjects)),
        entries=tuple(sorted(shown, key=lambda entry: (int(entry.time), _ORDER.index(entry.type), entry.job or ""))),
        nodes=tuple(row for row in ranking if query.node in (None, row.name)),
    )


def _selected_runs(all_runs: list[JobRuns], query: EventsQuery) -> list[JobRuns]:
    if not query.job_name:
        return all_runs
    named = [runs for runs in all_runs if runs.name == query.job_name]
    if selected := [runs for runs in named if not (query.kind and runs.job) or runs.job.kind.matches(query.kind)]:
        return selected
    where = f" in namespace {query.namespace}" if query.namespace else ""
    raise NotFoundError(f'no {query.kind or "job"} "{query.job_name}"{where}, now or in the records of this period.')


def _concerning(entries: Sequence[TimelineEntry], selected: Sequence[JobRuns]) -> Iterator[TimelineEntry]:
    """Yield the entries that concern these jobs, and the end of each such outage. They come in order of time."""
    is_down: dict[str | None, bool] = {}
    for entry in entries:
        if _concerns(entry, selected) or (entry.type is EventType.NODE_READY and is_down.get(entry.node)):
            yield entry
            if entry.type in (EventType.NODE_NOT_READY, EventType.NODE_READY):
                is_down[entry.node] = entry.type is EventType.NODE_NOT_READY


def _concerns(entry: TimelineEntry, selected: Sequence[JobRuns]) -> bool:
    """Tell whether a node's entry came while, or soon after, one of these jobs' pods was there."""
    return any(
        pod.node == entry.node and pod.start <= entry.time <= pod.end + HOUR
        for runs in selected
        if entry.namespace in (None, runs.namespace)
        for pod in runs.pods
    )
