"""Draws the duty, memory and power of a job or a node over time."""

import math
import time
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby

from msgspec import Struct
from plotille import Canvas

from kubectl_gputop.model.jobs import Period
from kubectl_gputop.model.units import DAY, GIB, MINUTE, duration
from kubectl_gputop.render.spans import Line, fitted, plain

_TITLE_AND_AXIS_LINES = 3
MIN_HEIGHT = _TITLE_AND_AXIS_LINES + 2
_MIN_WIDTH = 72
_TIME_PATTERNS = ((10 * MINUTE, "%H:%M:%S"), (DAY, "%H:%M"), (4 * DAY, "%a %Hh"), (math.inf, "%m-%d"))
STACKED_FROM_LINES = 24
_SLOWEST_STYLE = "red"
_BRAILLE = ord("\N{BRAILLE PATTERN BLANK}")


class _Plot(Struct, frozen=True, kw_only=True):
    """The values of one plot, whose scale runs from 0 to `top`."""

    title: str
    values: tuple[float | None, ...]
    top: int
    unit: str
    style: str
    slowest: tuple[float | None, ...] = ()

    @property
    def margin(self) -> int:
        return len(f"{self.top}{self.unit}┤")


def history_plots(period: Period | None, width: int, height: int) -> list[Line]:
    """Plot duty, memory and power in at most `height` lines: side by side, or above each other if there are many."""
    if period is None:
        return [[("Waiting for history.", "dim")]]
    if all(value is None for value in (*period.duty_percent, *period.memory_used_bytes, *period.power_watts)):
        return [[("There are no samples to plot.", "dim")]]
    if width < _MIN_WIDTH or height < MIN_HEIGHT:
        return [[("The plots need a larger terminal.", "dim")]]
    return list(_arranged(period, width, height))


@lru_cache(maxsize=8)
def _arranged(period: Period, width: int, height: int) -> tuple[Line, ...]:
    """Draw the three plots. The screen asks at every key and frame, and the history changes far less often."""
    plots = _plots(period)
    if height >= STACKED_FROM_LINES:
        margin = max(plot.margin for plot in plots)
        return tuple(line for plot in plots for line in _draw(plot, period, width, height // len(plots), margin))
    drawn = [_draw(plot, period, width // len(plots), height, plot.margin) for plot in plots]
    return tuple([span for line in lines for span in line] for lines in zip(*drawn, strict=True))


def _plots(period: Period) -> list[_Plot]:
    """Scale memory and power to what the card allows, so that a low level looks low."""
    gibibytes = tuple(used and used / GIB for used in period.memory_used_bytes)
    # The size of a card that a pod has left is not known, and its peak should not look like a full card.
    size = round((period.memory_total_bytes or 0) / GIB) or 2 * math.ceil(
        0.65 * max(filter(None, gibibytes), default=1)
    )
    peak_watts = max(filter(None, period.power_watts), default=1)
    top_watts = round(period.rated_watts or 0)
    if peak_watts > 1.05 * top_watts:  # A card may pass its rating by a little.
        top_watts = math.ceil(peak_watts / 100) * 100
    length, slowest = duration(round(period.end - period.start)), period.slowest_duty_percent
    return [
        _Plot(title=f"DUTY {length}", values=period.duty_percent, top=100, unit="%", style="green", slowest=slowest),
        _Plot(title="MEMORY/GPU, GiB", values=gibibytes, top=size, unit="", style="blue"),
        _Plot(title="POWER/GPU", values=period.power_watts, top=top_watts, unit="W", style="magenta"),
    ]


def _draw(plot: _Plot, period: Period, width: int, height: int, margin: int) -> list[Line]:
    """Draw one plot with its title and axes. Every line is exactly `width` cells wide."""
    columns, rows = width - margin - 1, height - _TITLE_AND_AXIS_LINES
    # Only an odd number of rows has one in the middle.
    ticks = {0: plot.top, rows - 1: 0} | ({rows // 2: plot.top / 2} if rows % 2 and plot.top % 2 == 0 else {})
    means, slowest = (_curve(values, plot.top, columns, rows) for values in (plot.values, plot.slowest))
    curve = [_overlay(*pair, plot.style) for pair in zip(means, slowest, strict=True)]
    if all(value is None for value in plot.values):
        ticks, curve[rows // 2] = {}, [("no samples".center(columns), "dim")]
    title = f" {plot.title}" if plot.slowest else " " * margin + plot.title
    key: Line = [(" mean", plot.style), (",", "dim"), (" slowest", _SLOWEST_STYLE)] if plot.slowest else []
    lines: list[Line] = [[(title, "bold"), *key, (" " * (width - len(title + plain(key))), "")]]
    for row, dots in enumerate(curve):
        label = f"{ticks[row]:.0f}{plot.unit}┤" if row in ticks else "│"
        lines.append([(label.rjust(margin), "dim"), *dots, (" ", "")])
    axis, times = _time_axis(period, columns)
    return [*lines, [(f"{'└':>{margin}}{axis} ", "dim")], [(fitted(" " * margin + times, width), "dim")]]


def _curve(values: Sequence[float | None], top: float, columns: int, rows: int) -> list[str]:
    """Draw the values in Braille dots. Only neighboring samples are joined, so that a gap stays empty."""
    x_dots, y_dots = 2 * columns, 4 * rows
    canvas = Canvas(columns, rows, xmin=0, ymin=0, xmax=x_dots, ymax=y_dots)
    x_step = (x_dots - 1) / max(1, len(values) - 1)
    previous = None
    for index, value in enumerate(values):
        if value is None:
            previous = None
            continue
        point = index * x_step, max(0, min(1, value / top)) * (y_dots - 1)
        canvas.line(*(previous or point), *point)
        previous = point
    return str(canvas.plot(linesep="\n")).split("\n")


def _overlay(mean: str, slowest: str, style: str) -> Line:
    """Lay one row of both curves over each other. A cell has one color, and the mean's wins."""
    line: Line = []
    for has_mean, cells in groupby(zip(mean, slowest, strict=True), key=lambda cell: ord(cell[0]) != _BRAILLE):
        dots = "".join(chr(ord(first) | ord(second)) for first, second in cells)
        line.append((dots.replace(chr(_BRAILLE), " "), style if has_mean else _SLOWEST_STYLE))
    return line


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
