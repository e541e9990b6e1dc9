"""Tables and lines, for a terminal or a pipe."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import click
from msgspec import Struct

from kubectl_gputop.render.text import Cell, Color, printable

T = TypeVar("T")
_MIN_LAST_COLUMN = 24


class Column(Struct, Generic[T], frozen=True):
    header: str
    cell: Callable[[T], Cell]
    shown: bool = True
    priority: int = 0
    """On a narrow live screen, the highest number goes first."""
    order: Callable[[T], float | None] | None = None


class Table(Struct, Generic[T], frozen=True):
    columns: Sequence[Column[T]]
    rows: Sequence[T]
    trims_last: bool = False
    """The last column is prose, which may be cut to the terminal's width."""

    def visible(self) -> list[Column[T]]:
        return [column for column in self.columns if column.shown]


Block = Table[Any] | Cell
"""A cell on its own is a line."""


class Style(Struct, frozen=True):
    wide: bool = False
    headers: bool = True
    color: bool = False
    width: int | None = None


def paint(text: str, tone: Color) -> str:
    if tone is Color.PLAIN or not text:
        return text
    if tone is Color.FAINT or tone is Color.STRONG:
        return click.style(text, dim=tone is Color.FAINT or None, bold=tone is Color.STRONG or None)
    return click.style(text, fg=tone.value)


def format_blocks(blocks: Sequence[Block], style: Style) -> str:
    if not style.headers:  # For scripts: the rows of the main table and nothing else.
        blocks = [block for block in blocks if isinstance(block, Table)][:1]
    lines = []
    for block in blocks:
        if isinstance(block, Cell):
            lines.append(paint(printable(block.text), block.tone if style.color else Color.PLAIN))
        elif block.rows:
            lines += _table_lines(block, style)
    return "".join(f"{line}\n" for line in lines)


def _table_lines(table: Table[Any], style: Style) -> list[str]:
    from tabulate import tabulate

    columns = table.visible()
    cells = [[column.cell(row) for column in columns] for row in table.rows]
    if style.headers and any(column.header for column in columns):
        cells.insert(0, [Cell(column.header, Color.STRONG) for column in columns])
    texts = [[printable(cell.text) for cell in row] for row in cells]
    if table.trims_last and style.width and not style.wide:
        taken = sum(max(len(row[at]) for row in texts) + 2 for at in range(len(columns) - 1))
        room = max(_MIN_LAST_COLUMN, style.width - taken)
        texts = [[*row[:-1], row[-1] if len(row[-1]) <= room else f"{row[-1][: room - 1]}…"] for row in texts]
    if style.color:
        texts = [
            [paint(text, cell.tone) for text, cell in zip(*pair, strict=True)]
            for pair in zip(texts, cells, strict=True)
        ]
    return [line.rstrip() for line in tabulate(texts, tablefmt="plain", disable_numparse=True).split("\n")]
