"""Reads what `usage` needs: the ledger from Prometheus, and the jobs that still exist from Kubernetes."""

from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.commands.usage import UsageQuery, UsageReport, report_usage, utc_minute
from kubectl_gputop.model.errors import GputopError, UsageError
from kubectl_gputop.model.ledger import Progress
from kubectl_gputop.model.results import Header
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.threads import spawn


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
