"""Draws a mark for each GPU's duty: a strip for an instance, and a grid for a job."""

from collections.abc import Sequence

from kubectl_gputop.model.jobs import Instance
from kubectl_gputop.render.spans import Line
from kubectl_gputop.render.text import Span

LEGEND: Line = [
    ("■", "green"),
    (" 70%+  ", "dim"),
    ("▄", "yellow"),
    (" 20%+  ", "dim"),
    ("▁", "bold red"),
    (" below  · no sample", "dim"),
]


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
        legend = "each instance's slowest GPU" if group == 1 else f"the slowest GPU of {group} instances"
    lines: list[Line] = []
    for start in range(0, len(blocks), per_row):
        rank = holders[start * group].rank
        spans = (span for block in blocks[start : start + per_row] for span in block)
        lines.append([(f"{start * group if rank is None else rank:>5} ", "dim"), *spans])
    return [*lines, [(f"      {legend}: ", "dim"), *LEGEND]]
