"""The table and the sentences that `usage` prints in a terminal, in Markdown and in HTML."""

from collections.abc import Callable

from kubectl_gputop.commands.usage import UsageReport
from kubectl_gputop.model.grouping import UsageRow
from kubectl_gputop.model.ledger import COVERAGE_SLACK_SECONDS, Basis, Hours
from kubectl_gputop.model.units import duration, utc_minute
from kubectl_gputop.render import text
from kubectl_gputop.render.tables import Column, Table
from kubectl_gputop.render.text import Cell, Color

_BAR_WIDTH = 16
BAR_LEGEND = "█ busy  ░ held but not busy  · no samples"


def if_sampled(hours: Hours, value: float | None) -> float | None:
    """Return None for hours without a single sample, which are neither busy nor idle."""
    return value if hours.sampled or not hours.held else None


def amount(value: float | None) -> str:
    if value is None:
        return text.NA
    return f"{value:,.1f}" if value < 100 else f"{value:,.0f}"


def money(value: float | None) -> str:
    return text.NA if value is None else f"{value:,.2f}"


def round_money(value: float | None) -> str:
    return f"{value:,.0f}" if value is not None and value >= 10 else money(value)


def row_name(report: UsageReport, row: UsageRow) -> str:
    return row.name or f"(no {report.grouping.label or report.grouping.field})"


def _bar(hours: Hours, longest: float) -> Cell:
    busy, sampled, held = (round(_BAR_WIDTH * part / longest) for part in (hours.busy, hours.sampled, hours.held))
    return Cell("█" * busy + "░" * (sampled - busy) + "·" * (held - sampled))


def _note(row: UsageRow) -> Cell:
    return Cell(", ".join(["deleted"] * bool(row.deleted) + ["inferred"] * row.inferred), Color.FAINT)


def usage_table(report: UsageReport, wide: bool, with_bars: bool = True) -> Table[UsageRow]:
    rows, by_job = report.rows, report.grouping.field == "job"
    longest = max((row.hours.held for row in rows), default=0) or 1

    def hours(name: str, value: Callable[[Hours], float | None], priority: int, shown: bool = True) -> Column[UsageRow]:
        return Column(name, lambda row: Cell(amount(value(row.hours))), priority=priority, shown=shown)

    def waster_cell(row: UsageRow) -> Cell:
        if (waster := row.top_waster) is None:
            return text.NOT_APPLICABLE
        namespace = "" if report.header.namespace or report.grouping.field == "namespace" else f"{waster.namespace}/"
        return Cell(text.in_context(waster.context, f"{namespace}{waster.name} ({amount(waster.hours.idle)})"))

    has_gaps = any(row.hours.sampled < 0.99 * row.hours.held for row in rows)
    columns: list[Column[UsageRow]] = [
        Column("NAMESPACE", lambda row: text.optional(row.namespace), shown=by_job and not report.header.namespace),
        Column("NAME" if by_job else report.grouping.title, lambda row: Cell(row_name(report, row)), id="name"),
        Column("KIND", lambda row: text.known(row.kind), priority=8, shown=by_job and wide),
        Column("OWNER", lambda row: text.optional(row.owner), priority=6, is_relevant=lambda row: row.owner),
        hours("GPU-HOURS", lambda hours: hours.held, 0),
        Column("", lambda row: _bar(row.hours, longest), id="bar", priority=3, shown=with_bars, legend=BAR_LEGEND),
        Column("SAMPLED", lambda row: text.known(row.hours.sampled_percent, "%"), priority=5, shown=wide or has_gaps),
        hours("BUSY", lambda hours: if_sampled(hours, hours.busy), 7),
        hours("IDLE", lambda hours: if_sampled(hours, hours.idle), 0),
        hours("SPINNING", lambda hours: hours.spinning, 2, bool(report.totals.hours.spinning)),
        Column("DUTY", lambda row: text.duty(row.hours.mean_duty_percent), priority=4),
        hours("SHARE-HOURS", lambda hours: hours.shares, 1, bool(report.totals.hours.shares)),
        hours("KWH", lambda hours: hours.energy_kwh, 9, wide and report.totals.hours.energy_kwh is not None),
        Column("COST", lambda row: Cell(money(row.cost), brief=round_money(row.cost)), shown=report.has_prices),
        Column("MOST-IDLE", waster_cell, priority=2, shown=not by_job),
        Column("NOTE", _note, priority=2, shown=by_job and any(_note(row).text for row in rows)),
    ]
    return Table(columns=columns, rows=rows)


def totals_sentence(report: UsageReport, money: Callable[[float | None], str] = money) -> str:
    hours = report.totals.hours
    parts = [f"{amount(hours.held)} GPU-hours held"]
    if hours.sampled:
        spinning = f" ({amount(hours.spinning)} of them only spinning)" if hours.spinning else ""
        parts += [f"{amount(hours.busy)} busy{spinning}", f"{amount(hours.idle)} idle"]
    if (unsampled := hours.held - hours.sampled) >= 0.05:
        parts.append(f"{amount(unsampled)} without samples")
    sentence = "Total: " + ", ".join(parts) + (f"; {amount(hours.shares)} share-hours" if hours.shares else "")
    waste = f", of which {money(report.totals.waste_cost)} was wasted" if hours.wasted and report.totals.cost else ""
    return sentence + (f"; cost {money(report.totals.cost)}{waste}." if report.has_prices else ".")


def capacity_sentence(report: UsageReport) -> str:
    hours, capacity = report.totals.hours, report.capacity_hours
    if not capacity:
        return ""
    held = f"{(hours.held + hours.share_cards) / capacity:.0%} were held"
    bound = "at least " if hours.held + hours.shares - hours.sampled > 0.01 * capacity else ""
    worked = f" and {bound}{(hours.busy - (hours.spinning or 0)) / capacity:.0%} worked" if hours.sampled else ""
    return f"Of the {amount(capacity)} GPU-hours that existed, {held}{worked}."


def period_sentence(report: UsageReport) -> str:
    start = max(report.start, report.covered_from or 0)
    if start - report.start <= COVERAGE_SLACK_SECONDS:
        start = report.start
    sentence = f"Covers {utc_minute(start)} to {utc_minute(report.end)} UTC ({duration(report.end - start)})"
    shortfall = f", not the {duration(report.end - report.start)} asked for: the samples begin there"
    basis = "kube-state-metrics" if report.basis is Basis.KUBE_STATE_METRICS else "the exporter's pod labels"
    lacking = sum(end - start for start, end in report.missing)
    sentence += f", apart from {duration(lacking)} without data" if lacking else ""
    return f"{sentence}{shortfall if start > report.start else ''}. Who held which GPU comes from {basis}."


def title(report: UsageReport) -> str:
    return f"GPU usage{scope(report)} in {text.clusters(report.header)}"


def scope(report: UsageReport) -> str:
    owner = f" of {report.owner}" if report.owner else ""
    return owner + (f" in namespace {report.header.namespace}" if report.header.namespace else "")
