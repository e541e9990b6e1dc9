"""What `usage` prints in a terminal and for scripts."""

from typing import Literal

from msgspec import UNSET, UnsetType, field
from msgspec.structs import asdict

from kubectl_gputop.commands.usage import UsageReport
from kubectl_gputop.model.grouping import UsageRow
from kubectl_gputop.render.documents import Document, PeriodDocumentItem, build_document, period_keys
from kubectl_gputop.render.items import Item, rounded, timestamp
from kubectl_gputop.render.markdown import report_heading, to_markdown
from kubectl_gputop.render.records import item_columns
from kubectl_gputop.render.tables import Block, paragraphs
from kubectl_gputop.render.text import Cell, Color
from kubectl_gputop.render.usage_text import (
    capacity_sentence,
    if_sampled,
    money,
    period_sentence,
    round_money,
    scope,
    title,
    totals_sentence,
    usage_table,
)
from kubectl_gputop.render.views import View


class UsageItem(Item, kw_only=True):
    """The use of one job or group, or of all of them."""

    name: str | None
    namespace: str | None
    kind: str | None
    deleted: bool | None
    inferred: bool
    gpu_hours: float | None
    sampled_gpu_hours: float | None
    busy_gpu_hours: float | None
    idle_gpu_hours: float | None
    share_hours: float | None
    mean_duty_cycle_percent: float | None
    energy_kwh: float | None
    cost: float | None
    owner: str | None
    top_waster: str | None
    top_waster_idle_gpu_hours: float | None
    spinning_gpu_hours: float | None
    waste_cost: float | None
    context: str | UnsetType | None = UNSET


class _UsageTotalsItem(UsageItem, kw_only=True):
    capacity_gpu_hours: float | None


class _IntervalItem(Item, kw_only=True):
    start: str | None = field(name="from")
    end: str | None = field(name="to")


class UsageListDocument(PeriodDocumentItem, kw_only=True):
    """From `usage`. `missing` has the times that the numbers leave out."""

    kind: Literal["UsageList"]
    basis: str
    missing: list[_IntervalItem]
    totals: _UsageTotalsItem
    items: list[UsageItem]


def _item(row: UsageRow, has_prices: bool) -> UsageItem:
    hours, waster = row.hours, row.top_waster
    return UsageItem.of(
        row,
        gpu_hours=rounded(hours.held, 3),
        sampled_gpu_hours=rounded(hours.sampled, 3),
        busy_gpu_hours=rounded(if_sampled(hours, hours.busy), 3),
        idle_gpu_hours=rounded(if_sampled(hours, hours.idle), 3),
        share_hours=rounded(hours.shares, 3),
        mean_duty_cycle_percent=rounded(hours.mean_duty_percent),
        energy_kwh=rounded(hours.energy_kwh, 3),
        cost=rounded(row.cost) if has_prices else None,
        spinning_gpu_hours=rounded(hours.spinning, 3),
        waste_cost=rounded(if_sampled(hours, row.waste_cost)) if has_prices else None,
        top_waster=f"{waster.namespace}/{waster.name}" if waster else None,
        top_waster_idle_gpu_hours=rounded(waster.hours.idle, 3) if waster else None,
    )


def _items(report: UsageReport) -> list[UsageItem]:
    return [_item(row, report.has_prices) for row in report.rows]


def _document(report: UsageReport) -> Document:
    return build_document(
        UsageListDocument,
        report.header,
        **period_keys(report.start, report.end, report.covered_from),
        basis=report.basis.value,
        missing=[_IntervalItem(start=timestamp(start), end=timestamp(end)) for start, end in report.missing],
        totals=_UsageTotalsItem(
            **asdict(_item(report.totals, report.has_prices)), capacity_gpu_hours=rounded(report.capacity_hours, 3)
        ),
        items=_items(report),
    )


def _blocks(report: UsageReport, wide: bool) -> list[Block]:
    if not report.rows:
        when = " in the time that could be read" if report.missing else ""
        return [Cell(f"No pod{scope(report)} held a GPU{when}. {period_sentence(report)}")]
    totals = totals_sentence(report, money if wide else round_money)
    lead = [Cell(sentence, Color.STRONG)] if (sentence := capacity_sentence(report)) else []
    return paragraphs([*lead, Cell(totals)], [usage_table(report, wide)], [Cell(period_sentence(report), Color.FAINT)])


def _markdown(report: UsageReport, streaming: bool) -> str:
    table = usage_table(report, wide=False, with_bars=False)
    body = [Cell(capacity_sentence(report)), Cell(totals_sentence(report)), table, Cell(period_sentence(report))]
    heading = report_heading(title(report), report.header)
    return to_markdown([*heading, *(body if report.rows else _blocks(report, wide=False))])


def _html(report: UsageReport, streaming: bool) -> str:
    from kubectl_gputop.render.usage_page import usage_page  # Only this format pays for importing Jinja2.

    return usage_page(report)


USAGE: View[UsageReport] = View(
    blocks=_blocks,
    document=_document,
    csv=lambda report: item_columns(UsageItem, _items(report)),
    names=lambda report: (row.name for row in report.rows if row.name),
    formats={"markdown": _markdown, "html": _html},
)
