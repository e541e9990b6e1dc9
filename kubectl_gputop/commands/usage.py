"""`usage`: GPU-hours and waste over a past period, deleted jobs included."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct

from kubectl_gputop.accounting.attribution import PastJob, attribute
from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.model.cluster import ClusterState
from kubectl_gputop.model.errors import GputopError, UsageError
from kubectl_gputop.model.grouping import Grouping
from kubectl_gputop.model.ledger import Basis, Bucket, Hours, Ledger, LedgerQuery, PodRecord, Progress, total_hours
from kubectl_gputop.model.ownership import Namespace, find_owner, owner_keys
from kubectl_gputop.model.prices import Prices
from kubectl_gputop.model.results import Header, Result
from kubectl_gputop.model.units import join_truncated
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.threads import spawn

_MAX_WASTERS = 10


class UsageQuery(Struct, frozen=True, kw_only=True):
    """What `usage` is asked."""

    start: float
    end: float
    namespace: str | None = None
    grouping: Grouping = Grouping("job")
    owner: str | None = None
    owner_key: str | None = None
    prices: Prices = Prices()
    idle_below_percent: float = 5
    gpu_resources: tuple[str, ...] = ()
    with_timeline: bool = False

    def ledger_query(self) -> LedgerQuery:
        return LedgerQuery(
            start=self.start,
            end=self.end,
            namespace=self.namespace,
            idle_below_percent=self.idle_below_percent,
            keys=(*owner_keys(self.owner_key), *filter(None, [self.grouping.label])),
            gpu_resources=self.gpu_resources,
            with_timeline=self.with_timeline,
        )


class Waster(Struct, frozen=True, kw_only=True):
    """A job with idle GPU-hours."""

    namespace: str
    name: str
    owner: str | None
    deleted: bool | None
    hours: Hours


class UsageRow(Struct, frozen=True, kw_only=True):
    """One job or one group. What only a job has is None for a group."""

    name: str | None
    """None for what has no such owner, model or label."""
    namespace: str | None = None
    kind: str | None = None
    owner: str | None = None
    deleted: bool | None = None
    inferred: bool = False
    hours: Hours = Hours()
    cost: float | None = None
    top_waster: Waster | None = None
    buckets: tuple[Bucket, ...] = ()
    """In order of time, and only where it held something."""


class UsageReport(Result, frozen=True, kw_only=True):
    """The result of `usage`, with the rows that held most first."""

    start: float = 0
    end: float = 0
    covered_from: float | None = None
    basis: Basis = Basis.EXPORTER
    grouping: Grouping = Grouping("job")
    idle_below_percent: float = 5
    owner: str | None = None
    """Only this owner's jobs are counted."""
    has_prices: bool = False
    rows: tuple[UsageRow, ...] = ()
    totals: UsageRow = UsageRow(name=None)
    wasters: tuple[Waster, ...] = ()
    """The jobs with the most idle hours, most first."""
    missing: tuple[tuple[float, float], ...] = ()


class _Entry(NamedTuple):
    """One pod with what it is grouped by."""

    job: PastJob
    pod: PodRecord
    owner: str | None
    model: str | None
    deleted: bool | None


def report_usage(ledger: Ledger, state: ClusterState | None, header: Header, query: UsageQuery) -> UsageReport:
    """`state` is None if Kubernetes could not be read. Then it is unknown which jobs still exist."""
    namespaces = {name: Namespace(name, labels=labels) for name, labels in ledger.namespace_labels.items()}
    namespaces |= state.namespaces if state else {}
    entries = [
        entry
        for entry in _entries(ledger, state, namespaces, query.owner_key)
        if not query.owner or query.owner.casefold() == (entry.owner or "").casefold()
    ]
    grouped: dict[object, list[_Entry]] = defaultdict(list)
    for entry in entries:
        grouped[id(entry.job) if query.grouping.field == "job" else _group_name(entry, query, namespaces)].append(entry)
    rows = [
        _job_row(members, query) if query.grouping.field == "job" else _group_row(name, members, query)
        for name, members in grouped.items()
    ]
    rows.sort(key=lambda row: (-row.hours.held, -row.hours.shares, row.namespace or "", row.name or ""))
    return UsageReport(
        header=header.with_warnings(*ledger.warnings, *_gaps(ledger), *_unpriced(entries, query.prices)),
        start=query.start,
        end=query.end,
        covered_from=ledger.covered_from,
        basis=ledger.basis,
        grouping=query.grouping,
        idle_below_percent=query.idle_below_percent,
        owner=query.owner,
        has_prices=bool(query.prices),
        rows=tuple(rows),
        totals=_group_row(None, entries, query),
        wasters=tuple(_wasters(entries)[:_MAX_WASTERS]),
        missing=ledger.missing,
    )


def _entries(
    ledger: Ledger, state: ClusterState | None, namespaces: dict[str, Namespace], owner_key: str | None
) -> Iterable[_Entry]:
    # A node's label spells the model with dashes, so the exporter's spelling serves wherever there is one.
    spellings = {pod.model.replace(" ", "-"): pod.model for pod in ledger.pods if pod.model}
    node_models = (
        {node.name: spellings.get(node.model, node.model) for node in state.nodes if node.model} if state else {}
    )
    node_models |= {pod.node: pod.model for pod in ledger.pods if pod.node and pod.model}
    for past in attribute(ledger.pods, state):
        namespace = namespaces.get(past.namespace)
        job_owner = (past.job and past.job.owner) or (
            (found := find_owner(past.pods, namespace, owner_key)) and found.name
        )
        for pod in past.pods:
            # A job's name may have been used by several people in turn.
            own = find_owner([pod], None, owner_key) if past.job is None else None
            model = pod.model or node_models.get(pod.node or "")
            yield _Entry(past, pod, own.name if own else job_owner or None, model, past.job is None if state else None)


def _group_name(entry: _Entry, query: UsageQuery, namespaces: dict[str, Namespace]) -> str | None:
    if key := query.grouping.label:
        job, namespace = entry.job.job, namespaces.get(entry.pod.namespace)
        all_labels = (
            job.labels if job else {},
            entry.pod.labels,
            *(instance.pod.labels for instance in (job.instances if job else ())),
            *(pod.labels for pod in entry.job.pods),
            namespace.labels if namespace else {},
        )
        return next((labels[key] for labels in all_labels if labels.get(key)), None)
    return {"namespace": entry.pod.namespace, "owner": entry.owner, "model": entry.model}[query.grouping.field]


def _job_row(entries: Sequence[_Entry], query: UsageQuery) -> UsageRow:
    first = entries[0]
    return UsageRow(
        name=first.job.name,
        namespace=first.job.namespace,
        kind=first.job.kind,
        owner=first.owner,
        deleted=first.deleted,
        inferred=first.job.inferred,
        hours=total_hours(entry.pod.hours for entry in entries),
        cost=_cost(entries, query.prices),
        buckets=_buckets(entries) if query.with_timeline else (),
    )


def _group_row(name: object, entries: Sequence[_Entry], query: UsageQuery) -> UsageRow:
    # A pod's own series name its namespace and model, but its owner or label may be that of a job that was guessed.
    rests_on_jobs = query.grouping.field not in ("namespace", "model")
    return UsageRow(
        name=None if name is None else str(name),
        namespace=str(name) if name and query.grouping.field == "namespace" else query.namespace,
        inferred=rests_on_jobs and any(entry.job.inferred for entry in entries),
        hours=total_hours(entry.pod.hours for entry in entries),
        cost=_cost(entries, query.prices),
        top_waster=next(iter(_wasters(entries)), None),
        buckets=_buckets(entries) if query.with_timeline else (),
    )


def _wasters(entries: Iterable[_Entry]) -> list[Waster]:
    by_job: dict[int, list[_Entry]] = defaultdict(list)
    for entry in entries:
        by_job[id(entry.job)].append(entry)
    wasters = [
        Waster(
            namespace=members[0].job.namespace,
            name=members[0].job.name,
            owner=members[0].owner,
            deleted=members[0].deleted,
            hours=total_hours(entry.pod.hours for entry in members),
        )
        for members in by_job.values()
        if any(entry.pod.hours.idle for entry in members)
    ]
    return sorted(wasters, key=lambda waster: (-waster.hours.idle, waster.namespace, waster.name))


def _cost(entries: Iterable[_Entry], prices: Prices) -> float | None:
    """None unless every GPU-hour has a price, since a part would be taken for the whole."""
    costs = [(entry.pod.hours.held, prices.of(entry.model)) for entry in entries if entry.pod.hours.held]
    if not prices or any(price is None for _, price in costs):
        return None
    return math.fsum(hours * (price or 0) for hours, price in costs)


def _buckets(entries: Iterable[_Entry]) -> tuple[Bucket, ...]:
    sums: dict[tuple[float, float], tuple[float, float, float]] = defaultdict(lambda: (0, 0, 0))
    for bucket in (bucket for entry in entries for bucket in entry.pod.buckets):
        held, sampled, busy = sums[bucket.start, bucket.end]
        sums[bucket.start, bucket.end] = held + bucket.held, sampled + bucket.sampled, busy + bucket.busy
    return tuple(Bucket(*span, *hours) for span, hours in sorted(sums.items()))


def utc_minute(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.gmtime(seconds))


def _gaps(ledger: Ledger) -> list[ReportWarning]:
    if not ledger.missing:
        return []
    spans = join_truncated((f"{utc_minute(start)} to {utc_minute(end)}" for start, end in ledger.missing), 5)
    return [ReportWarning(WarningCode.HISTORY_FAILED, f"the hours leave out what could not be read: {spans} UTC.")]


def _unpriced(entries: Iterable[_Entry], prices: Prices) -> list[ReportWarning]:
    models = {entry.model for entry in entries if entry.pod.hours.held}
    unpriced = sorted(model or "GPUs of an unknown model" for model in models if prices and prices.of(model) is None)
    message = f"--price has none for {join_truncated(unpriced)}, so the cost of those rows is unknown."
    return [ReportWarning(WarningCode.NO_PRICE, message)] if unpriced else []


def read_usage(collector: Collector, query: UsageQuery, progress: Progress) -> UsageReport:
    pending_state = spawn(collector.inventory.state)
    ledger = collector.source.ledger(query.ledger_query(), progress)
    if ledger.covered_from is None:
        period = f"{utc_minute(query.start)} to {utc_minute(query.end)} UTC"
        raise GputopError(f"Prometheus has no GPU series from {period}. Its retention may be shorter.")
    try:
        state = pending_state.result()
        warnings = state.warnings
    except UsageError:
        raise
    except GputopError as error:
        state, warnings = None, (ReportWarning(WarningCode.LIST_FAILED, f"which jobs still exist is unknown: {error}"),)
    header = Header(
        now=collector.now(),
        context=collector.factory.client.context,
        namespace=query.namespace,
        source="demo" if collector.factory.client.context == "demo" else "prometheus",
        warnings=warnings,
    )
    return report_usage(ledger, state, header, query)
