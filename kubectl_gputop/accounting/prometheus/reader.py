"""Reads the ledger of one period from one Prometheus."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future

from kubectl_gputop.accounting.prometheus import devices, occupancy
from kubectl_gputop.accounting.prometheus.chunks import CHUNK_SECONDS, Grid, read_in_chunks
from kubectl_gputop.accounting.prometheus.devices import Tenancy, TenancyKey
from kubectl_gputop.accounting.prometheus.kube_state import REQUESTS, KubeState, PodLife
from kubectl_gputop.accounting.prometheus.records import holdings_of, record_of, requested_spans
from kubectl_gputop.accounting.prometheus.requests import resource_matcher
from kubectl_gputop.accounting.prometheus.spans import Span, count_once, seconds, spans_of, subtract
from kubectl_gputop.accounting.prometheus.windows import Chunk, Selection
from kubectl_gputop.metrics.exporters import EXPORTERS, ExporterSchema
from kubectl_gputop.metrics.prometheus import promql
from kubectl_gputop.metrics.prometheus.client import PrometheusClient
from kubectl_gputop.model.devices import Metric, PodKey
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.ledger import Basis, Ledger, LedgerQuery, PodRecord, Progress
from kubectl_gputop.model.samples import MAX_SCRAPE_SECONDS
from kubectl_gputop.model.units import DAY, join_truncated
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.threads import gather, spawn


def read_ledger(client: PrometheusClient, matchers: tuple[str, ...], query: LedgerQuery, progress: Progress) -> Ledger:
    return LedgerReader(client, matchers, query).read(progress)


class LedgerReader:
    """Takes holdings from kube-state-metrics where it has them and else from the exporters, and duty from those."""

    def __init__(self, client: PrometheusClient, matchers: tuple[str, ...], query: LedgerQuery) -> None:
        self._client, self._matchers, self._query = client, matchers, query
        self._grid = Grid.of(query)
        self._kube_state = KubeState(query, matchers)
        self._tenancies: dict[TenancyKey, Tenancy] = {}
        self._requests = Selection(REQUESTS, (resource_matcher(query.gpu_resources), *matchers))
        self._signs: list[tuple[ExporterSchema | None, Selection]] = [
            (schema, Selection(schema.metrics[metric], (schema.required, *matchers)))
            for schema in EXPORTERS
            for metric in (Metric.DUTY, Metric.ENGINE, Metric.MEMORY_USED)
            if metric in schema.metrics
        ]
        self._signs.append((None, self._requests))
        self._sources: set[ExporterSchema | None] = set()
        """The exporters that have series in the period. None stands for kube-state-metrics."""
        self._warnings: list[ReportWarning] = []
        self._ahead: tuple[range, list[ExporterSchema], Future[list[Tenancy]]] | None = None

    def read(self, progress: Progress) -> Ledger:
        missing = read_in_chunks(self._grid, self._read_chunk, progress)
        lives: dict[PodKey, list[PodLife]] = defaultdict(list)
        for life in self._kube_state.lives.values():
            lives[life.pod].append(life)
        for tenancy in self._tenancies.values():
            tenancy.stretches = count_once(tenancy.stretches)
        occupancy.mark_shared_cards(self._tenancies.values())
        self._find_outages(lives, missing)
        pods = tuple(self._records(lives, subtract([(self._grid.start, self._grid.end)], missing)))
        return Ledger(
            basis=Basis.KUBE_STATE_METRICS if None in self._sources or lives else Basis.EXPORTER,
            covered_from=self._covered_from(pods, missing),
            pods=pods,
            namespace_labels=self._kube_state.namespace_labels,
            missing=tuple(missing),
            warnings=(*self._warnings, *self._doubts(bool(pods))),
        )

    def _read_chunk(self, windows: range) -> None:
        chunk = Chunk(self._client, self._grid, windows)
        self._find_sources(chunk)
        schemas = [schema for schema in EXPORTERS if schema in self._sources]
        pending_lives = spawn(self._kube_state.read_requests, chunk) if None in self._sources else None
        try:
            tenancies = self._read_tenancies(chunk, schemas)
        finally:
            lives = pending_lives.result() if pending_lives else []
        listed: dict[PodKey, list[Span]] = defaultdict(list)
        for life in lives:
            listed[life.pod] += life.listed
        unlisted = {
            tenancy.key.pod
            for tenancy in tenancies
            if tenancy.key.pod not in listed
            or seconds(subtract(spans_of(tenancy.stretches), listed[tenancy.key.pod])) > 2 * MAX_SCRAPE_SECONDS
        }
        self._kube_state.read_others(chunk, unlisted)
        for tenancy in tenancies:
            if (known := self._tenancies.setdefault(tenancy.key, tenancy)) is not tenancy:
                known.stretches += tenancy.stretches
                known.is_share |= tenancy.is_share

    def _read_tenancies(self, chunk: Chunk, schemas: list[ExporterSchema]) -> list[Tenancy]:
        """Starts on the next chunk too, so that the store works while we do. After a refusal, that would only hurt."""

        def start(windows: range) -> Future[list[Tenancy]]:
            return spawn(
                devices.read_tenancies, Chunk(self._client, self._grid, windows), schemas, self._query, self._matchers
            )

        ahead, self._ahead = self._ahead, None
        is_expected = ahead is not None and ahead[:2] == (chunk.windows, schemas)
        pending = ahead[2] if ahead and is_expected else start(chunk.windows)
        earlier = self._grid.windows[: self._grid.windows.index(chunk.windows[0])]
        if earlier and (is_expected or chunk.windows == self._grid.windows[-CHUNK_SECONDS // chunk.windows.step :]):
            following = earlier[-len(chunk.windows) :]
            self._ahead = following, schemas, start(following)
        return pending.result()

    def _find_sources(self, chunk: Chunk) -> None:
        """Exporters are replaced and installed over a long period, so each chunk looks for those not yet known."""
        terms = [
            promql.tagged(f"count(count_over_time({selection.text()}[{chunk.duration}]))", position)
            for position, (source, selection) in enumerate(self._signs)
            if source not in self._sources
        ]
        queries = [" or ".join(batch) for batch in promql.batches(terms, promql.MAX_QUERY_LENGTH)]
        replies = gather(lambda query: self._client.instant(query, chunk.end), queries)
        tags = {sample.labels.get(promql.TAG) for reply in replies for sample in reply}
        self._sources |= {source for position, (source, _) in enumerate(self._signs) if str(position) in tags}

    def _find_outages(self, lives: dict[PodKey, list[PodLife]], missing: list[Span]) -> None:
        tenancies = [
            (tenancy, [*missing, *(span for life in lives.get(key.pod, ()) for span in requested_spans(life))])
            for key, tenancy in self._tenancies.items()
        ]
        try:
            occupancy.find_outages(self._client, tenancies, self._matchers)
        except GputopError as error:
            message = f"the hours may leave out GPUs that were held while their exporter was down: {error}"
            self._warnings.append(ReportWarning(WarningCode.HISTORY_FAILED, message))

    def _records(self, lives: dict[PodKey, list[PodLife]], readable: list[Span]) -> Iterator[PodRecord]:
        tenancies = devices.by_pod(self._tenancies.values())
        for pod in sorted(lives.keys() | tenancies.keys()):
            for holding in holdings_of(lives.get(pod, ()), tenancies.get(pod, ()), readable, self._query.gpu_resources):
                owners = self._kube_state.owner_chain(holding.life) if holding.life else None
                yield record_of(pod, holding, owners, self._grid, self._query.with_timeline)

    def _covered_from(self, pods: tuple[PodRecord, ...], missing: list[Span]) -> float | None:
        """Free cards and other namespaces count too, since a quiet start is not a lack of data."""
        grid = self._grid
        first_held = min((pod.first_at for pod in pods), default=grid.end)
        if missing and (missing[0][0] <= grid.start or not self._sources):
            return grid.start  # Where the samples begin is unknown, and the missing time is reported.
        if pods and first_held <= grid.start + MAX_SCRAPE_SECONDS:
            return grid.start
        try:
            first = self._first_sample(first_held)
        except GputopError as error:
            message = f"it is unknown whether Prometheus has samples from before the first pod: {error}"
            self._warnings.append(ReportWarning(WarningCode.HISTORY_FAILED, message))
            return first_held if pods else grid.start
        if first is None:
            return first_held if pods else None
        return grid.start if first <= grid.start + MAX_SCRAPE_SECONDS else min(first, first_held)

    def _first_sample(self, before: float) -> float | None:
        grid, size = self._grid, DAY // self._grid.window_seconds
        selections = [selection for source, selection in self._signs if source in self._sources]
        windows = range(grid.windows[0], grid.window_of(before) + 1, grid.window_seconds)
        # The first window alone settles the usual case, and costs the store least.
        for part in (windows[:1], *(windows[first : first + size] for first in range(1, len(windows), size))):
            chunk = Chunk(self._client, grid, part)
            if firsts := [first for selection in selections if (first := _first_in(chunk, selection))]:
                return min(firsts)
        return None

    def _doubts(self, has_pods: bool) -> Iterator[ReportWarning]:
        for warning in self._client.take_warnings()[:3]:
            yield ReportWarning(WarningCode.METRICS_PARTIAL, f"Prometheus gave a partial answer: {warning}")
        if len(clusters := devices.clusters_of(self._tenancies.values())) > 1:
            names = join_truncated(sorted(clusters))
            message = f"the hours are those of several clusters ({names}). Choose one with --prometheus-selector."
            yield ReportWarning(WarningCode.SEVERAL_CLUSTERS, message)
        is_narrowed = self._query.namespace or self._query.pod_prefixes
        names_pods = any(source is None or (source.pod_labels and is_narrowed) for source in self._sources)
        if self._sources and not (has_pods or names_pods):
            message = "no GPU series names a pod, and kube-state-metrics has no GPU request, so holdings are unknown."
            yield ReportWarning(WarningCode.NO_POD_LABELS, message)


def _first_in(chunk: Chunk, selection: Selection) -> float | None:
    table = chunk.table(lambda duration: f"count(count_over_time({selection.text()}[{duration}]))")
    if not (windows := [window for row in table.values() for window in row]):
        return None
    width = chunk.windows.step
    query = f"min(min_over_time(timestamp({selection.text()})[{width}s:60s]))"
    times = [sample.value for sample in chunk.client.instant(query, min(windows))]
    return min([*times, *windows, chunk.grid.end])
