"""This module draws a job's recent history, and a grid with a mark for each of its GPUs."""

from collections.abc import Sequence

from kubectl_gputop.model.jobs import Instance, Period
from kubectl_gputop.model.units import duration
from kubectl_gputop.render import text
from kubectl_gputop.tui.spans import Line, Span

_EIGHTHS = " ▁▂▃▄▅▆▇█"
_LABEL_WIDTH = 13
_GRID_LEGEND: Line = [
    ("■", "green"),
    (" 70%+  ", "dim"),
    ("▄", "yellow"),
    (" 20%+  ", "dim"),
    ("▁", "bold red"),
    (" below  · no sample", "dim"),
]


def history_plots(period: Period | None, width: int, rows: int) -> list[Line]:
    if period is None or not any(value is not None for value in period.duty_percent):
        return [[("Waiting for history." if period is None else "No recent samples to plot.", "dim")]]
    length, room = duration(round(period.end - period.start)), max(1, width - _LABEL_WIDTH)
    return [
        *_plot(f"DUTY {length}", text.resampled(period.duty_percent, room), rows, "green"),
        *_plot(f"MEMORY {length}", text.resampled(period.memory_percent, room), rows, "blue"),
    ]


def _plot(label: str, percents: Sequence[float | None], rows: int, style: str) -> list[Line]:
    """Plot 0 to 100% in eighths of a row. The lowest eighth is always drawn, so that 0 differs from unknown."""
    heights = [None if value is None else max(1, round(value / 100 * rows * 8)) for value in percents]
    lines = []
    for row in reversed(range(rows if percents else 0)):
        unknown = " " if row else "·"
        glyphs = (unknown if height is None else _EIGHTHS[max(0, min(8, height - 8 * row))] for height in heights)
        caption = label if row == rows - 1 else "" if row else "0-100%"
        lines.append([(caption.ljust(_LABEL_WIDTH), "dim"), ("".join(glyphs), style)])
    return lines


def _duties(instance: Instance) -> list[float | None]:
    unsampled = instance.usage.expected - len(instance.devices) if instance.allocated else instance.requested.gpus
    return [*(device.duty_percent for device in instance.devices), *[None] * unsampled]


def _glyph(duty: float | None) -> Span:
    if duty is None:
        return "·", "dim"
    return ("■", "green") if duty >= 70 else ("▄", "yellow") if duty >= 20 else ("▁", "bold red")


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
