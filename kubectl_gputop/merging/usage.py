"""Merges reports of `usage`. Jobs stay apart, and groups of one name are added up."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from kubectl_gputop.accounting.time_intervals import union
from kubectl_gputop.accounting.usage_rows import add_buckets, sorted_rows
from kubectl_gputop.commands.usage import MAX_WASTERS, UsageReport
from kubectl_gputop.merging.answers import Answers
from kubectl_gputop.model.grouping import UsageRow
from kubectl_gputop.model.ledger import COVERAGE_SLACK_SECONDS, Basis, total_hours
from kubectl_gputop.model.units import utc_minute
from kubectl_gputop.model.warnings import ReportWarning, WarningCode


def merge_usage(answers: Answers[UsageReport]) -> UsageReport:
    reports, rows = answers.results.values(), answers.rows(lambda report: report.rows)
    if answers.first.grouping.field != "job":
        by_name = defaultdict(list)
        for row in rows:
            by_name[row.name].append(row)
        rows = tuple(map(_sum, by_name.values()))
    header, covered_from = answers.header(), min(report.covered_from or report.start for report in reports)
    # A price is for all clusters, so it is unused only if each says so.
    is_unused = all(
        WarningCode.UNUSED_PRICE in (warning.code for warning in report.header.warnings) for report in reports
    )
    warnings = [warning for warning in header.warnings if is_unused or warning.code is not WarningCode.UNUSED_PRICE]
    wasters = sorted(answers.rows(lambda report: report.wasters), key=lambda row: -row.hours.idle)
    has_capacity = all(report.capacity for report in reports)
    return replace(
        answers.first,
        header=replace(header, warnings=(*warnings, *_late_starts(answers, covered_from))),
        covered_from=covered_from,
        basis=Basis.EXPORTER if any(report.basis is Basis.EXPORTER for report in reports) else answers.first.basis,
        rows=sorted_rows(rows),
        totals=_sum(answers.rows(lambda report: [report.totals])),
        wasters=tuple(wasters[:MAX_WASTERS]),
        missing=tuple(union(interval for report in reports for interval in report.missing)),
        capacity=add_buckets(bucket for report in reports for bucket in report.capacity or ())
        if has_capacity
        else None,
    )


def _late_starts(answers: Answers[UsageReport], covered_from: float) -> Iterator[ReportWarning]:
    for name, report in answers.results.items():
        if report.covered_from and report.covered_from > covered_from + COVERAGE_SLACK_SECONDS:
            message = f"{name}: its samples begin only at {utc_minute(report.covered_from)} UTC."
            yield ReportWarning(WarningCode.NO_HISTORY, message)


def _known_sum(values: Iterable[float | None]) -> float | None:
    values = list(values)
    return None if None in values else math.fsum(filter(None, values))


def _sum(rows: Sequence[UsageRow]) -> UsageRow:
    wasters = (replace(row.top_waster, context=row.context) for row in rows if row.top_waster)
    return UsageRow(
        name=rows[0].name,
        namespace=rows[0].namespace if len({row.namespace for row in rows}) == 1 else None,
        inferred=any(row.inferred for row in rows),
        hours=total_hours(row.hours for row in rows),
        cost=_known_sum(row.cost for row in rows),
        waste_cost=_known_sum(row.waste_cost for row in rows),
        top_waster=max(wasters, key=lambda row: row.hours.idle, default=None),
        buckets=add_buckets(bucket for row in rows for bucket in row.buckets),
    )
