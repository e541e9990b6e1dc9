"""Prints `usage` as one HTML page that needs no other file, script or network, and lays out its charts."""

import math
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

import jinja2
from msgspec import Struct

from kubectl_gputop.commands.usage import UsageReport
from kubectl_gputop.model.grouping import UsageRow
from kubectl_gputop.model.ledger import Bucket
from kubectl_gputop.model.units import DAY, HOUR, MINUTE, utc_minute
from kubectl_gputop.render import text
from kubectl_gputop.render.markdown import is_numeric
from kubectl_gputop.render.usage_text import (
    amount,
    capacity_sentence,
    if_sampled,
    money,
    period_sentence,
    row_name,
    title,
    usage_table,
)

_WIDTH, _HEIGHT = 900, 170
# These colors are Okabe and Ito's, which people with any kind of color blindness can tell apart.
_COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442")
_OTHER_COLOR = "#9aa3ad"
_MAX_TIME_TICKS = 9
_TIME_STEPS = (
    *(minutes * MINUTE for minutes in (1, 5, 15, 30)),
    *(hours * HOUR for hours in (1, 3, 6, 12)),
    *(days * DAY for days in (1, 2, 7, 14, 28, 56)),
)


class Layer(Struct, frozen=True, kw_only=True):
    """One group's area in each of the two charts, as SVG paths."""

    name: str
    color: str
    held: str
    busy: str


class Chart(Struct, frozen=True, kw_only=True):
    """What the template draws. The origin is the plot's top left corner."""

    layers: list[Layer]
    held_outline: str
    capacity_outline: str | None
    unsampled: str | None
    """It lies on top of the busy GPUs, since any part of it may have been busy."""
    unknown_areas: list[tuple[float, float]]
    """The left edge and the width of each interval about which nothing is known."""
    time_ticks: list[tuple[float, str]]
    gpu_ticks: list[tuple[float, str]]


def _printable(value: object) -> object:
    """Spell out control characters. A macro's result is a subclass of `str` that holds our own markup."""
    return text.printable(value) if type(value) is str else value


def usage_page(report: UsageReport) -> str:
    def full_name(row: UsageRow) -> str:
        needs_namespace = report.grouping.field == "job" and not report.header.namespace
        return text.in_context(row.context, f"{row.namespace}/{row.name}" if needs_namespace else row_name(report, row))

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        finalize=_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"amount": amount, "money": money, "utc_minute": utc_minute}
    columns, hours = usage_table(report, wide=False).visible_columns(), report.totals.hours
    page = environment.get_template("usage.html").render(
        report=report,
        title=title(report),
        period=period_sentence(report),
        capacity=capacity_sentence(report),
        hours=hours,
        busy=if_sampled(hours, hours.busy),
        idle=if_sampled(hours, hours.idle),
        chart=build_chart(report, full_name),
        width=_WIDTH,
        height=_HEIGHT,
        columns=columns,
        numeric={column.id for column in columns if is_numeric(map(column.cell, report.rows))},
    )
    # In ASCII, the page is right whatever the encoding of stdout.
    return page.encode("ascii", "xmlcharrefreplace").decode()


def build_chart(report: UsageReport, name_of: Callable[[UsageRow], str]) -> Chart | None:
    """Lay out the GPUs held and busy over time, stacked by group, or return None if no whole GPU was held."""
    if not (groups := _layer_buckets(report, name_of)):
        return None
    all_buckets = [bucket for _, _, buckets in groups for bucket in buckets]
    edges = sorted({edge for bucket in (*all_buckets, *(report.capacity or ())) for edge in (bucket.start, bucket.end)})
    total = _mean_gpus(edges, all_buckets, lambda bucket: bucket.held)
    capacity = _mean_gpus(edges, report.capacity or (), lambda bucket: bucket.held)
    gpu_ticks = _gpu_ticks(max(total + capacity))

    def x(moment: float) -> float:
        return round(_WIDTH * min(1, max(0, (moment - report.start) / (report.end - report.start))), 1)

    def y(gpus: float) -> float:
        return round(_HEIGHT * (1 - gpus / gpu_ticks[-1]), 1)

    def steps(levels: Sequence[float]) -> list[str]:
        intervals = zip(pairwise(edges), levels, strict=True)
        return [f"{x(edge)},{y(level)}" for interval, level in intervals for edge in interval]

    def stack(base: list[float], buckets: list[Bucket], hours: Callable[[Bucket], float]) -> tuple[list[float], str]:
        top = [below + gpus for below, gpus in zip(base, _mean_gpus(edges, buckets, hours), strict=True)]
        return top, f"M{' '.join([*steps(top), *reversed(steps(base))])}Z"

    layers = []
    held = busy = [0.0] * len(total)
    for name, color, buckets in groups:
        held, held_area = stack(held, buckets, lambda bucket: bucket.held)
        busy, busy_area = stack(busy, buckets, lambda bucket: bucket.busy)
        layers.append(Layer(name=name, color=color, held=held_area, busy=busy_area))
    with_unsampled, unsampled_area = stack(busy, all_buckets, lambda bucket: bucket.held - bucket.sampled)
    unknown = [(report.start, report.covered_from or report.start), *report.missing]
    return Chart(
        layers=layers,
        held_outline=f"M{' '.join(steps(total))}",
        capacity_outline=f"M{' '.join(steps(capacity))}" if report.capacity else None,
        unsampled=unsampled_area if steps(with_unsampled) != steps(busy) else None,
        unknown_areas=[(x(start), round(x(end) - x(start), 1)) for start, end in unknown if x(end) > x(start)],
        time_ticks=[(x(moment), label) for moment, label in _time_ticks(report.start, report.end)],
        gpu_ticks=[(y(gpus), f"{gpus:,}") for gpus in gpu_ticks],
    )


def _layer_buckets(report: UsageReport, name_of: Callable[[UsageRow], str]) -> list[tuple[str, str, list[Bucket]]]:
    """Return the name, color and buckets of each layer. The rows for which no color is left share one."""
    rows = [row for row in report.rows if row.hours.held and row.buckets]
    groups = [(name_of(row), color, list(row.buckets)) for row, color in zip(rows, _COLORS, strict=False)]
    if others := rows[len(_COLORS) :]:
        groups.append((f"other ({len(others)})", _OTHER_COLOR, [bucket for row in others for bucket in row.buckets]))
    return groups


def _mean_gpus(edges: list[float], buckets: Iterable[Bucket], hours: Callable[[Bucket], float]) -> list[float]:
    """Return the mean number of GPUs between each two edges. Buckets may differ in length and overlap."""
    levels = [0.0] * (len(edges) - 1)
    for bucket in buckets:
        for index in range(bisect_left(edges, bucket.start), bisect_left(edges, bucket.end)):
            levels[index] += hours(bucket) * HOUR / (bucket.end - bucket.start)
    return levels


def _gpu_ticks(peak: float) -> list[int]:
    peak = max(1, round(peak, 3))
    step = next(digit * 10**power for power in range(12) for digit in (1, 2, 5) if peak <= 6 * digit * 10**power)
    return [step * index for index in range(math.ceil(peak / step) + 1)]


def _time_ticks(start: float, end: float) -> list[tuple[float, str]]:
    step = next((step for step in _TIME_STEPS if end - start <= _MAX_TIME_TICKS * step), _TIME_STEPS[-1])
    moments = (index * step for index in range(math.ceil(start / step), math.floor(end / step) + 1))
    return [(moment, time.strftime("%H:%M" if moment % DAY else "%a %d %b", time.gmtime(moment))) for moment in moments]
