"""A line of a plot or of the live screen is a list of spans, which are styled pieces of text."""

from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size

from kubectl_gputop.render.text import Cell, DrawnCell, Span, printable
from kubectl_gputop.render.widths import wrap

Line = list[Span]


def line_of(cell: Cell) -> Line:
    return [(printable(cell.text), cell.color.value)]


def fitted(text: str, width: int) -> str:
    """Pad or cut a text to exactly this many cells."""
    return set_cell_size(text, width) if cell_len(text) <= width else set_cell_size(text, max(0, width - 1)) + "…"


def wrapped(cell: Cell, width: int, max_lines: int) -> list[Line]:
    """Wrap a text between words. What does not fit into `max_lines` is cut."""
    lines = wrap(printable(cell.text), width)
    if len(lines) > max_lines:
        lines[max_lines - 1 :] = [fitted(" ".join(lines[max_lines - 1 :]), width)]
    return [[(line, cell.color.value)] for line in lines]


def bar(percent: float | None, width: int, style: str) -> Line:
    if percent is None:
        return [(" " * width, "")]
    filled = min(width, round(percent / 100 * width))
    return [("━" * filled, style), ("─" * (width - filled), "dim")]


def plain(line: Sequence[Span]) -> str:
    return "".join(text for text, _ in line)


def as_cells(lines: Sequence[Line]) -> list[Cell]:
    return [DrawnCell(plain(line).rstrip(), spans=tuple(line)) for line in lines]


def spread(left: Line, right: Line, width: int) -> Line:
    """Put two texts at the ends of one line. The right one is left out if there is no room for it."""
    gap = width - cell_len(plain(left)) - cell_len(plain(right))
    return [*left, (" " * gap, ""), *right] if gap >= 2 else left
