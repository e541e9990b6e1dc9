"""A line of the live screen is a list of spans, which are styled pieces of text."""

from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size

from kubectl_gputop.render.text import Cell, printable
from kubectl_gputop.render.widths import wrap

Span = tuple[str, str]
"""A span is a text and its rich style. The text is never read as markup."""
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
