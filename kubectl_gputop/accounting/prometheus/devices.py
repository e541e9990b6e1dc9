"""Reads from the exporters' series which pod was on which device, and what it did there."""

import sys
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

from msgspec import Struct

from kubectl_gputop.accounting.prometheus.duty import DutyReader, read_presence
from kubectl_gputop.accounting.prometheus.spans import Span, Stretch, coalesce, count_once
from kubectl_gputop.accounting.prometheus.windows import Chunk, Selection, SeriesKey, Table, pod_scopes
from kubectl_gputop.metrics import exporters
from kubectl_gputop.metrics.exporters import ExporterSchema
from kubectl_gputop.metrics.identity import first_label
from kubectl_gputop.metrics.series import Layout, Series, identify, pod_of
from kubectl_gputop.model.devices import Metric, PodKey
from kubectl_gputop.model.exporter_pods import is_exporter_name
from kubectl_gputop.model.ledger import LedgerQuery
from kubectl_gputop.threads import spawn

_WATTS_LIMIT = exporters.raw_limit(exporters.DCGM_EXPORTER, Metric.POWER)


class TenancyKey(NamedTuple):
    pod: PodKey
    uid: str | None
    card: str
    mig_instance: int | None


class Tenancy(Struct, kw_only=True):
    """One pod's time on one device."""

    key: TenancyKey
    schema: ExporterSchema
    labels: dict[str, str]
    """Those of one of its series."""
    node: str | None = None
    model: str | None = None
    is_share: bool = False
    stretches: list[Stretch] = []
    outages: list[Span] = []
    """When it held the device while the exporter was silent."""


class _Listing(NamedTuple):
    schema: ExporterSchema
    metric: Metric
    scope: tuple[str, ...]
    selection: Selection
    counts: Table


def is_wanted(pod: PodKey, query: LedgerQuery) -> bool:
    return query.namespace in (None, pod[0]) and pod[1].startswith(query.pod_prefixes or "")


def read_tenancies(
    chunk: Chunk, schemas: Iterable[ExporterSchema], query: LedgerQuery, matchers: tuple[str, ...]
) -> list[Tenancy]:
    listings = [listing for schema in schemas for listing in _list_series(chunk, schema, query, matchers)]
    all_series = {
        (listing.schema, key): Series(listing.schema, dict(key)) for listing in listings for key in listing.counts
    }
    layout = Layout(all_series.values())
    targets = {series.labels.get("pod") for series in all_series.values() if "exported_pod" in series.labels}
    tenancies: dict[TenancyKey, Tenancy] = {}
    named: dict[tuple[ExporterSchema, SeriesKey], tuple[Tenancy, str]] = {}
    for series_id, series in all_series.items():
        pod, label = pod_of(series.schema, series.labels)
        if not (pod and label and is_wanted(pod, query) and (device := identify(series.schema, series.labels, layout))):
            continue
        # On a free card, the `pod` label that Prometheus adds names the exporter itself.
        if label == "pod" and (pod[1] in targets or is_exporter_name(pod[1])):
            continue
        key = TenancyKey(pod, series.labels.get("pod_uid"), device.card, device.mig_instance)
        tenancy = tenancies.get(key)
        if tenancy is None:
            # A long period has tens of thousands of these, and most of their labels are the same.
            labels = {sys.intern(name): sys.intern(value) for name, value in series.labels.items()}
            tenancy = tenancies[key] = Tenancy(key=key, schema=series.schema, labels=labels)
        tenancy.node, tenancy.model = tenancy.node or device.node, tenancy.model or device.model
        tenancy.is_share |= device.mig_instance is not None or "vgpu" in series.labels or bool(series.per_pod)
        named[series_id] = tenancy, label

    # Shares have no duty in the ledger, so any series serves to tell their time. Engine activity is a card's stand-in.
    has_duty: set[TenancyKey] = set()
    for schema, metric, scope, selection, counts in sorted(listings, key=lambda listing: listing.metric != Metric.DUTY):
        owners = {key: named[schema, key] for key in counts if (schema, key) in named}
        if metric is not Metric.DUTY:
            owners = {key: owner for key, owner in owners.items() if owner[0].key not in has_duty}
        pods = {key: (label, tenancy.key.pod[1]) for key, (tenancy, label) in owners.items()}
        shares = {key: pod for key, pod in pods.items() if owners[key][0].is_share}
        cards = {key: pod for key, pod in pods.items() if key not in shares and metric is not Metric.MEMORY_USED}
        stretches = read_presence(chunk, selection, counts, shares) if shares else {}
        if cards:
            pending_watts = spawn(_read_watts, chunk, schema, (schema.required, *scope, *matchers))
            duties = DutyReader(chunk, schema, metric, query.idle_below_percent).read(selection, counts, cards)
            watts = pending_watts.result()
            stretches |= {key: _with_watts(duty, watts.get(key, {}), chunk) for key, duty in duties.items()}
        for series_key, own_stretches in stretches.items():
            owners[series_key][0].stretches += own_stretches
            if metric is Metric.DUTY and (
                series_key in shares or any(stretch.busy is not None for stretch in own_stretches)
            ):
                has_duty.add(owners[series_key][0].key)
    for tenancy in tenancies.values():
        tenancy.stretches = count_once(tenancy.stretches)
        if chunk.grid.bucket_seconds > chunk.grid.window_seconds:
            tenancy.stretches = coalesce(tenancy.stretches, chunk.grid.bucket_seconds)
    return [tenancy for tenancy in tenancies.values() if tenancy.stretches]


def _list_series(chunk: Chunk, schema: ExporterSchema, query: LedgerQuery, matchers: tuple[str, ...]) -> list[_Listing]:
    # Without profiling metrics, a MIG slice has only its memory.
    only_slices = [f'{label}!=""' for label in schema.slice_labels]
    listings = []
    for metric, matcher in (
        (Metric.DUTY, ""),
        (Metric.ENGINE, ""),
        *((Metric.MEMORY_USED, text) for text in only_slices),
    ):
        for scope in pod_scopes(query, schema.pod_labels) if metric in schema.metrics and schema.pod_labels else ():
            selection = Selection(schema.metrics[metric], (schema.required, matcher, *scope, *matchers))
            if counts := chunk.over_time("count_over_time", selection, margin=1):
                listings.append(_Listing(schema, metric, scope, selection, counts))
    return listings


def _read_watts(chunk: Chunk, schema: ExporterSchema, matchers: tuple[str, ...]) -> Table:
    """The mean power in each window, from the gauge or else from the energy counter, which counts millijoules."""
    watts: Table = {}
    if Metric.POWER in schema.metrics:
        power = Selection(schema.metrics[Metric.POWER], matchers)
        watts = chunk.over_time("avg_over_time", power)
        spoiled = [key for key, row in watts.items() if not all(0 <= mean <= _WATTS_LIMIT for mean in row.values())]
        label = schema.uuid_labels[0]
        for part in power.narrowed(label, (dict(key).get(label, "") for key in spoiled)):
            for key, row in _valid_means(chunk, part).items():
                means = watts.setdefault(key, {})
                means |= {window: mean for window, mean in row.items() if not 0 <= means.get(window, 0) <= _WATTS_LIMIT}
    if not watts and Metric.ENERGY in schema.metrics:
        counter = Selection(schema.metrics[Metric.ENERGY], matchers).text()
        # `rate` would spread a short series' energy over the whole window.
        watts = chunk.table(
            lambda duration: f"deriv({counter}[{duration}])/1000 unless resets({counter}[{duration}])>0"
        )
    valid = {key: {end: mean for end, mean in row.items() if 0 <= mean <= _WATTS_LIMIT} for key, row in watts.items()}
    return {key: row for key, row in valid.items() if row}


def _valid_means(chunk: Chunk, power: Selection) -> Table:
    return chunk.table(lambda duration: f"avg_over_time(({power.text()} >= 0 <= {_WATTS_LIMIT})[{duration}:60s])")


def _with_watts(stretches: list[Stretch], watts: dict[float, float], chunk: Chunk) -> list[Stretch]:
    if not watts:
        return stretches
    usual, width = fmean(watts.values()), chunk.windows.step
    return [
        Stretch(start, end, busy, idle, watts.get((start // width + 1) * width, usual))
        for start, end, busy, idle, _ in stretches
    ]


def clusters_of(tenancies: Iterable[Tenancy]) -> set[str]:
    return {cluster for tenancy in tenancies if (cluster := first_label(tenancy.labels, exporters.CLUSTER_LABELS))}


def by_pod(tenancies: Iterable[Tenancy]) -> dict[PodKey, list[Tenancy]]:
    grouped = defaultdict(list)
    for tenancy in tenancies:
        grouped[tenancy.key.pod].append(tenancy)
    return grouped
