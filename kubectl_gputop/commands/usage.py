"""`usage`: GPU-hours and waste over a past period, deleted jobs included."""

from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.accounting import usage_rows
from kubectl_gputop.accounting.past import PendingCluster, ledger_warnings
from kubectl_gputop.accounting.prices import Prices
from kubectl_gputop.accounting.time_intervals import union
from kubectl_gputop.accounting.usage_rows import DescribedPod
from kubectl_gputop.model.cluster import ClusterState
from kubectl_gputop.model.devices import IDLE_PERCENT
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.grouping import Grouping, UsageRow
from kubectl_gputop.model.ledger import Basis, Bucket, Interval, Ledger, LedgerQuery, LedgerSource, Progress
from kubectl_gputop.model.ownership import owner_keys
from kubectl_gputop.model.results import Header, Result
from kubectl_gputop.model.units import join_truncated, utc_minute
from kubectl_gputop.model.warnings import ReportWarning, WarningCode

MAX_WASTERS = 10


class UsageQuery(Struct, frozen=True, kw_only=True):
    start: float
    end: float
    context: str = ""
    namespace: str | None = None
    grouping: Grouping = Grouping("job")
    owner: str | None = None
    owner_key: str | None = None
    prices: Prices = Prices()
    idle_below_percent: float = IDLE_PERCENT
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
            with_capacity=not (self.namespace or self.owner),
            with_holes=True,
            with_spins=True,
        )


class UsageReport(Result, frozen=True, kw_only=True):
    """The result of `usage`, with the rows that held most first."""

    start: float = 0
    end: float = 0
    covered_from: float | None = None
    basis: Basis = Basis.EXPORTER
    grouping: Grouping = Grouping("job")
    idle_below_percent: float = IDLE_PERCENT
    owner: str | None = None
    """Only this owner's jobs are counted."""
    has_prices: bool = False
    rows: tuple[UsageRow, ...] = ()
    totals: UsageRow = UsageRow(name=None)
    wasters: tuple[UsageRow, ...] = ()
    """The jobs with the most idle hours, most first."""
    missing: tuple[Interval, ...] = ()
    capacity: tuple[Bucket, ...] | None = None

    @property
    def capacity_hours(self) -> float | None:
        return sum(bucket.held for bucket in self.capacity) if self.capacity else None


def read_usage(
    source: LedgerSource,
    read_state: Callable[[], ClusterState],
    now: Callable[[], float],
    query: UsageQuery,
    progress: Progress,
) -> UsageReport:
    """Read the ledger and the cluster's state side by side. Only the ledger is needed for an answer."""
    cluster = PendingCluster(read_state)
    ledger = source.ledger(replace(query.ledger_query(), cluster=cluster.state), progress)
    if ledger.covered_from is None:
        period = f"{utc_minute(query.start)} to {utc_minute(query.end)} UTC"
        raise GputopError(f"Prometheus has no GPU series from {period}. Its retention may be shorter.")
    header = Header(now=now(), context=query.context, namespace=query.namespace, source=ledger.source)
    return report_usage(ledger, cluster.state(), header.with_warnings(*cluster.warnings()), query)


def report_usage(ledger: Ledger, state: ClusterState | None, header: Header, query: UsageQuery) -> UsageReport:
    """Add up a ledger. Without a state, it is unknown which jobs still exist."""
    pods = list(usage_rows.describe_pods(ledger, state, query.owner_key, query.prices))
    if query.owner:
        pods = [pod for pod in pods if query.owner.casefold() == (pod.owner or "").casefold()]
    is_by_job = query.grouping.field == "job"
    rows = usage_rows.job_rows(pods) if is_by_job else usage_rows.group_rows(pods, query.grouping, header)
    return UsageReport(
        header=header.with_warnings(
            *ledger_warnings(ledger), *(_price_warnings(pods, query.prices) if query.prices else ())
        ),
        start=query.start,
        end=query.end,
        covered_from=ledger.covered_from,
        basis=ledger.basis,
        grouping=query.grouping,
        idle_below_percent=query.idle_below_percent,
        owner=query.owner,
        has_prices=bool(query.prices),
        rows=usage_rows.sorted_rows(rows),
        totals=usage_rows.group_row(None, pods, query.grouping, query.namespace),
        wasters=tuple(usage_rows.find_wasters(pods)[:MAX_WASTERS]),
        missing=tuple(union([*ledger.missing, *ledger.holes])),
        capacity=ledger.capacity,
    )


def _price_warnings(pods: Sequence[DescribedPod], prices: Prices) -> Iterator[ReportWarning]:
    if unpriced := usage_rows.unpriced_models(pods):
        models = join_truncated(sorted(model or "GPUs of an unknown model" for model in unpriced))
        message = f"--price has none for {models}, so the cost of those rows is unknown."
        yield ReportWarning(WarningCode.NO_PRICE, message)
    if jobs := sorted({pod.job.name for pod in pods if usage_rows.has_unknown_fraction(pod)}):
        message = f"cannot tell what part of a card the shares of {join_truncated(jobs)} are, so their cost is unknown."
        yield ReportWarning(WarningCode.NO_PRICE, message)
    used = {pod.price for pod in pods}
    if unused := [" ".join(price.words) for price in prices.entries if price.words and price not in used]:
        message = f"no GPU in this report has the price that you gave for {join_truncated(unused)}."
        yield ReportWarning(WarningCode.UNUSED_PRICE, message, partial=False)
