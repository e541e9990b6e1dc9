"""Reads the ledger of one period from one Prometheus."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import Future

from kubectl_gputop.accounting.allocations import HANDOVER_SECONDS, Allocation, PodOnDevice, mark_shared_cards
from kubectl_gputop.accounting.capacity import CapacityTally
from kubectl_gputop.accounting.chunks import CHUNK_SECONDS, Grid, read_in_chunks
from kubectl_gputop.accounting.listed_pods import ListedPod
from kubectl_gputop.accounting.pod_records import build_records
from kubectl_gputop.accounting.prometheus.changes import ChangeReader
from kubectl_gputop.accounting.prometheus.chunk_queries import Chunk, SeriesSelector
from kubectl_gputop.accounting.prometheus.cluster_series import read_cards, read_holes, read_node_capacity
from kubectl_gputop.accounting.prometheus.exporter_series import presence_selectors, read_allocations, read_neighbours
from kubectl_gputop.accounting.prometheus.outages import read_outages, read_outages_at_edges
from kubectl_gputop.accounting.prometheus.state_series import KubeStateReader
from kubectl_gputop.accounting.sharing import CardSharing, sharing_of
from kubectl_gputop.accounting.time_intervals import count_once, subtract, total_seconds, union
from kubectl_gputop.metrics.exporters import CLUSTER_LABELS, EXPORTERS, ExporterSchema
from kubectl_gputop.metrics.identity import first_label
from kubectl_gputop.metrics.prometheus import promql
from kubectl_gputop.metrics.prometheus.client import PrometheusClient
from kubectl_gputop.model.devices import Metric, PodKey
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.ledger import COVERAGE_SLACK_SECONDS, Basis, Interval, Ledger, LedgerQuery, Progress
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.samples import MAX_SCRAPE_SECONDS
from kubectl_gputop.model.units import DAY, join_truncated
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.threads import gather, spawn


def read_ledger(client: PrometheusClient, matchers: tuple[str, ...], query: LedgerQuery, progress: Progress) -> Ledger:
    return _LedgerReader(client, matchers, query).read(progress)


class _LedgerReader:
    """Gathers kube-state-metrics' pods and the exporters' allocations chunk by chunk, and then joins them."""

    def __init__(self, client: PrometheusClient, matchers: tuple[str, ...], query: LedgerQuery) -> None:
        self._client, self._matchers, self._query = client, matchers, query
        self._grid = Grid.of(query)
        self._kube_state = KubeStateReader(query, matchers)
        self._allocations: dict[PodOnDevice, Allocation] = {}
        self._neighbours: dict[PodOnDevice, Allocation] = {}
        self._capacity, self._changes = CapacityTally(self._grid), ChangeReader(matchers)
        self._schemas: list[ExporterSchema] = []
        self._has_requests = False
        self._warnings: list[ReportWarning] = []
        self._ahead: tuple[range, list[ExporterSchema], Future[list[Allocation]]] | None = None

    def read(self, progress: Progress) -> Ledger:
        missing = read_in_chunks(self._grid, self._read_chunk, progress)
        pods, allocations = list(self._kube_state.pods()), self._allocations.values()
        for allocation in allocations:
            allocation.measurements = count_once(allocation.measurements)
        mark_shared_cards([*allocations, *self._neighbours.values()])
        starts = [allocation.measurements[0].start for allocation in allocations]
        starts += [start for pod in pods for start, _ in pod.requesting()]
        covered_from = self._covered_from(min(starts, default=None), missing)
        holes = self._read_holes(pods, covered_from, missing) if self._query.with_holes and covered_from else []
        unknown, sharing = union([*missing, *holes]), self._sharing()
        self._read_outages(pods, unknown)
        outages = [outage for allocation in allocations for outage in allocation.outages if not allocation.is_share]
        changes = tuple(self._changes.changes(self._whole_period(), self._known_from(covered_from)))
        exported = [node for node, counts in self._capacity.cards.items() if counts]
        return Ledger(
            basis=Basis.KUBE_STATE_METRICS if self._has_requests or pods else Basis.EXPORTER,
            covered_from=covered_from,
            pods=tuple(build_records(pods, allocations, self._query, unknown, sharing)),
            namespace_labels=self._kube_state.namespace_labels,
            missing=tuple(missing),
            holes=tuple(holes),
            capacity=self._capacity.buckets(sharing, outages, unknown) if self._query.with_capacity else None,
            changes=changes,
            without_node_states=tuple(self._without_node_states(covered_from, unknown)),
            gpu_nodes=frozenset({*self._capacity.gpus, *self._capacity.shares, *exported}),
            nodes_with_xids=frozenset(
                exported if any(Metric.XID in schema.metrics for schema in self._schemas) else ()
            ),
            warnings=(*self._warnings, *self._final_warnings(has_pods=bool(starts))),
        )

    def _without_node_states(self, covered_from: float | None, unknown: list[Interval]) -> list[Interval]:
        period = [(covered_from or self._grid.start, self._grid.end)] if self._query.with_changes else []
        gaps = subtract(period, [*self._changes.with_node_states, *unknown])
        return [(start, end) for start, end in gaps if end - start > COVERAGE_SLACK_SECONDS or (start, end) in period]

    def _whole_period(self) -> Chunk:
        return Chunk(self._client, self._grid, self._grid.windows)

    def _known_from(self, covered_from: float | None) -> float:
        """Return when the samples begin. Those of changes are also read from a little before the period."""
        is_late = covered_from and covered_from > self._grid.start
        return covered_from or 0 if is_late else self._grid.start - COVERAGE_SLACK_SECONDS

    def _read_chunk(self, windows: range) -> None:
        chunk, query = Chunk(self._client, self._grid, windows), self._query
        self._find_sources(chunk)
        pending_pods = spawn(self._kube_state.read_requests, chunk) if self._has_requests else None
        try:
            allocations = self._read_allocations(windows)
        except GputopError:
            if pending_pods:  # It must not go on beside the next attempt.
                pending_pods.exception()
            raise
        pods = pending_pods.result() if pending_pods else []
        self._kube_state.read_others(chunk, _without_requests(allocations, pods))
        is_of_namespace = query.namespace and not (query.pod_prefixes or query.with_changes)
        neighbours = list(read_neighbours(chunk, allocations, query, self._matchers)) if is_of_namespace else []
        if query.with_capacity or (is_of_namespace and {pod.node for pod in pods} - self._nodes().keys()):
            self._read_capacity(chunk)
        if query.with_changes:
            self._changes.read(chunk, self._schemas, pods)
        for known_allocations, found in ((self._allocations, allocations), (self._neighbours, neighbours)):
            for allocation in found:
                if (known := known_allocations.setdefault(allocation.key, allocation)) is not allocation:
                    known.extend(allocation)

    def _read_capacity(self, chunk: Chunk) -> None:
        read_node_capacity(chunk, self._kube_state.node_capacity, self._query.gpu_resources, self._capacity)
        for schema in self._schemas:
            if schema.covers_free_gpus:
                read_cards(chunk, schema, self._matchers, self._capacity)

    def _nodes(self) -> dict[str | None, Node]:
        cluster = self._query.cluster()
        return {name: node for node in cluster.nodes for name in (node.name, *node.aliases)} if cluster else {}

    def _sharing(self) -> dict[str | None, CardSharing]:
        """Return how each node shares its cards. The series tell it of the nodes that are gone or may not be listed."""
        return self._capacity.sharing() | {name: sharing_of(node) for name, node in self._nodes().items()}

    def _read_holes(self, pods: Iterable[ListedPod], start: float, missing: list[Interval]) -> list[Interval]:
        sampled = [interval for allocation in self._allocations.values() for interval in allocation.measured()]
        sampled += [interval for pod in pods for interval in pod.listed]
        selectors = [selector for schema in self._schemas for selector in presence_selectors(schema, self._matchers)]
        # An exporter that is silent about free cards may simply have had nothing to say.
        if not all(schema.covers_free_gpus for schema in self._schemas):
            selectors.append(SeriesSelector("up", self._matchers))
        try:
            quiet = subtract([(start, self._grid.end)], [*sampled, *missing])
            return read_holes(self._whole_period(), quiet, [*self._kube_state.any_series, *selectors])
        except GputopError as error:
            message = f"it is unknown whether Prometheus has samples for all of the period: {error}"
            self._warnings.append(ReportWarning(WarningCode.HISTORY_FAILED, message))
            return []

    def _find_sources(self, chunk: Chunk) -> None:
        """Look for the sources that are not yet known, since they come and go over a long period."""
        has_requests = spawn(lambda: self._has_requests or chunk.has_series(self._kube_state.gpu_requests))
        unknown = [schema for schema in EXPORTERS if schema not in self._schemas]
        queries = promql.presence_queries(unknown, self._matchers, chunk.seconds)
        replies = gather(lambda query: self._client.instant(query, chunk.end), queries)
        present = promql.present_schemas(sample.labels for reply in replies for sample in reply)
        self._schemas = [schema for schema in EXPORTERS if schema in present or schema in self._schemas]
        self._has_requests = has_requests.result()

    def _read_allocations(self, windows: range) -> list[Allocation]:
        """Read a chunk, and start on the next so that the store works while we do. After a refusal, that would hurt."""

        def start(part: range) -> Future[list[Allocation]]:
            chunk = Chunk(self._client, self._grid, part)
            return spawn(read_allocations, chunk, self._schemas, self._query, self._matchers)

        ahead, self._ahead = self._ahead, None
        is_expected = ahead is not None and ahead[:2] == (windows, self._schemas)
        pending = ahead[2] if ahead and is_expected else start(windows)
        earlier = self._grid.windows[: self._grid.windows.index(windows[0])]
        if earlier and (is_expected or windows == self._grid.windows[-CHUNK_SECONDS // windows.step :]):
            following = earlier[-len(windows) :]
            self._ahead = following, self._schemas, start(following)
        return pending.result()

    def _read_outages(self, pods: Iterable[ListedPod], missing: list[Interval]) -> None:
        explained: dict[PodKey, list[Interval]] = defaultdict(lambda: list(missing))
        for pod in pods:
            explained[pod.pod] += pod.requesting()
        listed = set(explained)
        allocations = [(allocation, explained[allocation.pod]) for allocation in self._allocations.values()]
        try:
            read_outages(self._client, allocations, self._matchers)
            unlisted = [allocation for allocation, _ in allocations if allocation.pod not in listed]
            read_outages_at_edges(self._client, unlisted, (self._grid.start, self._grid.end), self._matchers)
        except GputopError as error:
            message = f"the hours may leave out GPUs that were held while their exporter was down: {error}"
            self._warnings.append(ReportWarning(WarningCode.HISTORY_FAILED, message))

    def _covered_from(self, first_held: float | None, missing: list[Interval]) -> float | None:
        """Return when the samples begin. Free cards and other namespaces count, since a quiet start lacks no data."""
        start = self._grid.start
        if missing and (missing[0][0] <= start or not (self._has_requests or self._schemas)):
            return start  # Where the samples begin is unknown, and the missing time is reported.
        if first_held is not None and first_held <= start + MAX_SCRAPE_SECONDS:
            return start
        try:
            first_sample = self._first_sample(before=min(first_held or self._grid.end, self._grid.end))
        except GputopError as error:
            message = f"it is unknown whether Prometheus has samples from before the first pod: {error}"
            self._warnings.append(ReportWarning(WarningCode.HISTORY_FAILED, message))
            return first_held or start
        if first_sample is None:
            return first_held
        return start if first_sample <= start + MAX_SCRAPE_SECONDS else min(first_sample, first_held or first_sample)

    def _first_sample(self, before: float) -> float | None:
        grid, size = self._grid, DAY // self._grid.window_seconds
        selectors = [selector for schema in self._schemas for selector in presence_selectors(schema, self._matchers)]
        if self._has_requests:
            selectors.append(self._kube_state.gpu_requests)
        selectors.append(self._kube_state.node_capacity)
        windows = range(grid.windows[0], grid.window_of(before) + 1, grid.window_seconds)
        # The first window alone answers the usual case, and costs the store least.
        for part in (windows[:1], *(windows[first : first + size] for first in range(1, len(windows), size))):
            chunk = Chunk(self._client, grid, part)
            if firsts := [first for selector in selectors if (first := _first_in(chunk, selector))]:
                return min(firsts)
        return None

    def _final_warnings(self, has_pods: bool) -> Iterator[ReportWarning]:
        for warning in self._client.take_warnings()[:3]:
            yield ReportWarning(WarningCode.METRICS_PARTIAL, f"Prometheus gave a partial answer: {warning}")
        clusters = {first_label(allocation.labels, CLUSTER_LABELS) for allocation in self._allocations.values()}
        if len(names := sorted(filter(None, clusters))) > 1:
            advice = "Choose one with --prometheus-selector."
            message = f"the hours are those of several clusters ({join_truncated(names)}). {advice}"
            yield ReportWarning(WarningCode.SEVERAL_CLUSTERS, message)
        is_narrowed = self._query.namespace or self._query.pod_prefixes
        names_pods = self._has_requests or (is_narrowed and any(schema.pod_labels for schema in self._schemas))
        if self._schemas and not (has_pods or names_pods):
            message = (
                "no GPU series names a pod, and kube-state-metrics has no GPU request, so who held the GPUs is unknown."
            )
            yield ReportWarning(WarningCode.NO_POD_LABELS, message)


def _without_requests(allocations: Iterable[Allocation], pods: Iterable[ListedPod]) -> set[PodKey]:
    """Return the pods that were on a device at a time when no request of theirs is listed."""
    listed: dict[PodKey, list[Interval]] = defaultdict(list)
    for pod in pods:
        listed[pod.pod] += pod.listed
    return {
        allocation.pod
        for allocation in allocations
        if allocation.pod not in listed
        or total_seconds(subtract(allocation.measured(), listed[allocation.pod])) > HANDOVER_SECONDS
    }


def _first_in(chunk: Chunk, selector: SeriesSelector) -> float | None:
    counts = chunk.by_window(lambda duration: f"count(count_over_time({selector}[{duration}]))")
    if not (windows := [window for row in counts.values() for window in row]):
        return None
    query = f"min(min_over_time(timestamp({selector})[{chunk.windows.step}s:60s]))"
    times = [sample.value for sample in chunk.client.instant(query, min(windows))]
    return min([*times, *windows, chunk.grid.end])
