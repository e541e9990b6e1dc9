"""Draws a job's recent history, and a grid with a mark for each of its GPUs."""

import math
import time
from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct
from plotille import Canvas

from kubectl_gputop.model.jobs import Instance, Period
from kubectl_gputop.model.units import DAY, MINUTE, duration
from kubectl_gputop.tui.spans import Line, Span, fitted

_TITLE_AND_AXIS_LINES = 3
MIN_HEIGHT = _TITLE_AND_AXIS_LINES + 2
_MIN_WIDTH = 72
_TIME_PATTERNS = ((10 * MINUTE, "%H:%M:%S"), (DAY, "%H:%M"), (4 * DAY, "%a %Hh"), (math.inf, "%m-%d"))
_GRID_LEGEND: Line = [
    ("■", "green"),
    (" 70%+  ", "dim"),
    ("▄", "yellow"),
    (" 20%+  ", "dim"),
    ("▁", "bold red"),
    (" below  · no sample", "dim"),
]


class _Plot(Struct, frozen=True, kw_only=True):
    """The values of one plot, whose scale runs from 0 to `top`."""

    title: str
    values: tuple[float | None, ...]
    top: int
    unit: str
    style: str


def history_plots(period: Period | None, width: int, height: int) -> list[Line]:
    """Plot duty, memory and power side by side, in at most `height` lines."""
    if period is None:
        return [[("Waiting for history.", "dim")]]
    if all(value is None for value in (*period.duty_percent, *period.memory_percent, *period.power_watts)):
        return [[("No recent samples to plot.", "dim")]]
    if width < _MIN_WIDTH or height < MIN_HEIGHT:
        return [[("The plots need a larger terminal.", "dim")]]
    return list(_side_by_side(period, width, height))


@lru_cache(maxsize=8)
def _side_by_side(period: Period, width: int, height: int) -> tuple[Line, ...]:
    """Draw the three plots. The screen asks at every key and frame, and the history changes far less often."""
    length = duration(round(period.end - period.start))
    peak_watts = max((watts for watts in period.power_watts if watts is not None), default=0)
    top_watts = max(1, math.ceil(peak_watts / 100)) * 100
    plots = (
        _Plot(title=f"DUTY {length}", values=period.duty_percent, top=100, unit="%", style="green"),
        _Plot(title=f"MEMORY {length}", values=period.memory_percent, top=100, unit="%", style="blue"),
        _Plot(title=f"POWER/GPU {length}", values=period.power_watts, top=top_watts, unit="W", style="magenta"),
    )
    drawn = [_draw(plot, period, width // len(plots), height) for plot in plots]
    return tuple([span for line in lines for span in line] for lines in zip(*drawn, strict=True))


def _draw(plot: _Plot, period: Period, width: int, height: int) -> list[Line]:
    """Draw one plot with its title and axes. Every line is exactly `width` cells wide."""
    margin = len(f"{plot.top}{plot.unit}") + 1
    columns, rows = width - margin - 1, height - _TITLE_AND_AXIS_LINES
    # Only an odd number of rows has one in the middle.
    ticks = {0: plot.top, rows - 1: 0} | ({rows // 2: plot.top // 2} if rows % 2 else {})
    curve, style = _curve(plot, columns, rows), plot.style
    if all(value is None for value in plot.values):
        ticks, style = {}, "dim"
        curve[rows // 2] = "no samples".center(columns)
    lines: list[Line] = [[(fitted(" " * margin + plot.title, width), "bold")]]
    for row, dots in enumerate(curve):
        label = f"{ticks[row]}{plot.unit}┤" if row in ticks else "│"
        lines.append([(label.rjust(margin), "dim"), (f"{dots} ", style)])
    axis, times = _time_axis(period, columns)
    return [*lines, [(f"{'└':>{margin}}{axis} ", "dim")], [(fitted(" " * margin + times, width), "dim")]]


def _curve(plot: _Plot, columns: int, rows: int) -> list[str]:
    """Draw the values in Braille dots. Only neighboring samples are joined, so that a gap stays empty."""
    x_dots, y_dots = 2 * columns, 4 * rows
    canvas = Canvas(columns, rows, xmin=0, ymin=0, xmax=x_dots, ymax=y_dots)
    x_step = (x_dots - 1) / max(1, len(plot.values) - 1)
    previous = None
    for index, value in enumerate(plot.values):
        if value is None:
            previous = None
            continue
        point = index * x_step, max(0, min(1, value / plot.top)) * (y_dots - 1)
        canvas.line(*(previous or point), *point)
        previous = point
    return str(canvas.plot(linesep="\n")).replace("\N{BRAILLE PATTERN BLANK}", " ").split("\n")


def _time_axis(period: Period, columns: int) -> tuple[str, str]:
    """Return the axis and its labels, which are local times from the period's start to its end."""
    seconds = period.end - period.start
    pattern = next(pattern for up_to, pattern in _TIME_PATTERNS if seconds < up_to)
    label_width = len(time.strftime(pattern, time.localtime(period.start)))
    intervals = max(1, min(6, columns // (2 * label_width + 2)))
    axis, labels = ["─"] * columns, ""
    for tick in range(intervals + 1):
        column = round(tick * (columns - 1) / intervals)
        axis[column] = "┬"
        label = time.strftime(pattern, time.localtime(period.start + seconds * tick / intervals))
        labels = labels.ljust(min(column - label_width // 2, columns - label_width)) + label
    return "".join(axis), labels


def _duties(instance: Instance) -> list[float | None]:
    unsampled = instance.usage.expected - len(instance.devices) if instance.allocated else instance.requested.gpus
    return [*(device.duty_percent for device in instance.devices), *[None] * unsampled]


def _glyph(duty: float | None) -> Span:
    if duty is None:
        return "·", "dim"
    if duty < 20:
        return "▁", "bold red"
    return ("■", "green") if duty >= 70 else ("▄", "yellow")


def _coldest(duties: Sequence[float | None]) -> float | None:
    """Return the lowest duty, or None if a GPU without a sample could deserve a colder mark than the others."""
    lowest = min((duty for duty in duties if duty is not None), default=None)
    return None if None in duties and (lowest or 0) >= 20 else lowest


def gpu_strip(instance: Instance) -> str:
    return "".join(_glyph(duty)[0] for duty in _duties(instance))


def gpu_grid(instances: Sequence[Instance], width: int, max_rows: int) -> list[Line]:
    """Draw a block for each instance, with a mark for each GPU. If that does not fit, a mark stands for several."""
    holders = [instance for instance in instances if instance.requested and not instance.pod.finished]
    duties = [_duties(instance) for instance in holders]
    size, room = max(map(len, duties), default=0), max(1, width - 6)
    per_row = room // (size + 1) if size > 1 else room
    if not size or max_rows < 2:
        return []
    blocks = [
        [_glyph(duty) for duty in pod_duties] + [(" " * (size + (size > 1) - len(pod_duties)), "")]
        for pod_duties in duties
    ]
    legend, group = "each GPU", 1
    if per_row * (max_rows - 1) < len(blocks):
        per_row, group = room, -(-len(holders) // (room * (max_rows - 1)))
        parts = (
            [duty for pod_duties in duties[start : start + group] for duty in pod_duties]
            for start in range(0, len(duties), group)
        )
        blocks = [[_glyph(_coldest(part))] for part in parts]
        legend = "each instance's coldest GPU" if group == 1 else f"the coldest GPU of {group} instances"
    lines: list[Line] = []
    for start in range(0, len(blocks), per_row):
        rank = holders[start * group].rank
        spans = (span for block in blocks[start : start + per_row] for span in block)
        lines.append([(f"{start * group if rank is None else rank:>5} ", "dim"), *spans])
    return [*lines, [(f"      {legend}: ", "dim"), *_GRID_LEGEND]]
