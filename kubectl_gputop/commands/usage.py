"""`usage`: GPU-hours and waste over a past period, deleted jobs included."""

import time
from collections.abc import Callable, Collection, Iterator

from msgspec import Struct

from kubectl_gputop.accounting import usage_rows
from kubectl_gputop.accounting.prices import Prices
from kubectl_gputop.model.cluster import ClusterState
from kubectl_gputop.model.devices import IDLE_PERCENT
from kubectl_gputop.model.errors import GputopError, UsageError
from kubectl_gputop.model.grouping import Grouping, UsageRow
from kubectl_gputop.model.ledger import Basis, Interval, Ledger, LedgerQuery, LedgerSource, Progress
from kubectl_gputop.model.ownership import owner_keys
from kubectl_gputop.model.results import Header, Result
from kubectl_gputop.model.units import join_truncated
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.threads import spawn

_MAX_WASTERS = 10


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


def read_usage(
    source: LedgerSource,
    read_state: Callable[[], ClusterState],
    now: Callable[[], float],
    query: UsageQuery,
    progress: Progress,
) -> UsageReport:
    """Read the ledger and the cluster's state side by side. Only the ledger is needed for an answer."""
    pending_state = spawn(read_state)
    ledger = source.ledger(query.ledger_query(), progress)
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
    header = Header(now=now(), context=query.context, namespace=query.namespace, source=ledger.source)
    return report_usage(ledger, state, header.with_warnings(*warnings), query)


def report_usage(ledger: Ledger, state: ClusterState | None, header: Header, query: UsageQuery) -> UsageReport:
    """Add up a ledger. Without a state, it is unknown which jobs still exist."""
    pods = list(usage_rows.describe_pods(ledger, state, query.owner_key, query.prices))
    if query.owner:
        pods = [pod for pod in pods if query.owner.casefold() == (pod.owner or "").casefold()]
    is_by_job = query.grouping.field == "job"
    rows = usage_rows.job_rows(pods) if is_by_job else usage_rows.group_rows(pods, query.grouping, query.namespace)
    rows.sort(key=lambda row: (-row.hours.held, -row.hours.shares, row.namespace or "", row.name or ""))
    return UsageReport(
        header=header.with_warnings(*_warnings(ledger, usage_rows.unpriced_models(pods) if query.prices else ())),
        start=query.start,
        end=query.end,
        covered_from=ledger.covered_from,
        basis=ledger.basis,
        grouping=query.grouping,
        idle_below_percent=query.idle_below_percent,
        owner=query.owner,
        has_prices=bool(query.prices),
        rows=tuple(rows),
        totals=usage_rows.group_row(None, pods, query.grouping, query.namespace),
        wasters=tuple(usage_rows.find_wasters(pods)[:_MAX_WASTERS]),
        missing=ledger.missing,
    )


def utc_minute(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.gmtime(seconds))


def _warnings(ledger: Ledger, unpriced: Collection[str | None]) -> Iterator[ReportWarning]:
    yield from ledger.warnings
    if ledger.missing:
        times = join_truncated((f"{utc_minute(start)} to {utc_minute(end)}" for start, end in ledger.missing), 5)
        yield ReportWarning(WarningCode.HISTORY_FAILED, f"the hours leave out what could not be read: {times} UTC.")
    if unpriced:
        models = join_truncated(sorted(model or "GPUs of an unknown model" for model in unpriced))
        message = f"--price has none for {models}, so the cost of those rows is unknown."
        yield ReportWarning(WarningCode.NO_PRICE, message)
