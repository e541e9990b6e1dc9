"""Defines columns and tables, and prints them as plain text for a terminal or a pipe."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import zip_longest
from operator import or_
from typing import Any, Generic, TypeVar

import click
from msgspec import Struct
from msgspec.structs import force_setattr, replace

from kubectl_gputop.model.samples import MetricNeeds
from kubectl_gputop.render import widths
from kubectl_gputop.render.text import Cell, Color, CommandCell, DrawnCell, printable

Row = TypeVar("Row", contravariant=True)
OuterRow = TypeVar("OuterRow")
# A user has to type these, so a narrow table wraps them only to save a column of priority 0.
_NAME_IDS = frozenset({"namespace", "name", "instance"})
_WRAPPED_NAME_WIDTH = 20
_DROPPED_LAST = widths.KEEP / 2
_ZERO_WIDTH = "\N{ZERO WIDTH SPACE}"


class Column(Struct, Generic[Row], frozen=True):
    """A column says how one value of a row is shown and sorted, in the plain tables and on the live screen."""

    header: str
    cell: Callable[[Row], Cell]
    id: str = ""
    """Code and `--sort-by` refer to the column by its id, which is unique in a table. By default it is the header."""
    sort_key: Callable[[Row], tuple[float | None, ...]] | None = None
    """These numbers order the rows, largest first. A column without them is sorted by its text."""
    priority: int = 0
    """A narrow terminal drops the column with the highest number first, and one with 0 only if it must."""
    shown: bool = True
    is_relevant: Callable[[Row], object] | None = None
    """With this, the column is shown only if it holds for some row."""
    needs: MetricNeeds = MetricNeeds()
    """The metrics that its cells show, beyond duty and memory."""
    legend: str = ""
    """This line follows the table, unless the column was dropped."""

    def __post_init__(self) -> None:
        force_setattr(self, "id", self.id or self.header.lower())

    def shown_if_any(self, is_relevant: Callable[[Row], object]) -> "Column[Row]":
        return replace(self, is_relevant=is_relevant)

    def shown_if(self, condition: bool) -> "Column[Row]":
        return replace(self, shown=condition)

    def with_priority(self, priority: int) -> "Column[Row]":
        return replace(self, priority=priority)

    def through(self, part_of: Callable[[OuterRow], Row]) -> "Column[OuterRow]":
        """Return this column for a table whose rows contain this column's rows."""
        cell, sort_key, is_relevant = self.cell, self.sort_key, self.is_relevant
        return Column(
            self.header,
            cell=lambda row: cell(part_of(row)),
            sort_key=sort_key and (lambda row: sort_key(part_of(row))),
            is_relevant=is_relevant and (lambda row: is_relevant(part_of(row))),
            id=self.id,
            priority=self.priority,
            shown=self.shown,
            needs=self.needs,
        )

    def sort(self, rows: Iterable[Row], reverse: bool = False, text_key: Callable[[str], str] = str) -> list[Row]:
        """Sort rows by this column. Ties keep their order, and unknown numbers come last in both directions."""
        if (sort_key := self.sort_key) is None:
            return sorted(rows, key=lambda row: text_key(self.cell(row).text), reverse=reverse)
        sign = 1 if reverse else -1
        return sorted(rows, key=lambda row: [(value is None, sign * (value or 0)) for value in sort_key(row)])


_CONTEXT: Column[Any] = Column("CONTEXT", lambda row: Cell(row.context))


class Table(Struct, Generic[Row], frozen=True, kw_only=True):
    """A table pairs rows with the columns that show them."""

    columns: Sequence[Column[Row]]
    rows: Sequence[Row]
    ends_in_prose: bool = False
    """If true, the last column may be cut to the terminal's width."""
    wraps_last: bool = False
    """If true, the last column is never cut, but continues on further lines."""

    def visible_columns(self) -> list[Column[Row]]:
        """Return the columns to show. Rows of several clusters begin with their context."""
        has_contexts = self.rows and getattr(self.rows[0], "context", None) and self.columns[0].header
        shown = (column for column in (*([_CONTEXT] if has_contexts else ()), *self.columns) if column.shown)
        return [column for column in shown if column.is_relevant is None or any(map(column.is_relevant, self.rows))]

    def needs(self) -> MetricNeeds:
        """Return the metrics of every column that some rows could bring into view."""
        return reduce(or_, (column.needs for column in self.columns if column.shown), MetricNeeds())


Block = Table[Any] | Cell
"""A command's output is a list of blocks. A cell on its own is a line."""


class Style(Struct, frozen=True, kw_only=True):
    """A style holds what the flags and the terminal say about how to print."""

    wide: bool = False
    headers: bool = True
    color: bool = False
    width: int | None = None
    """None outside a terminal."""
    height: int = 24
    label_keys: tuple[str, ...] = ()

    @property
    def fits_screen(self) -> bool:
        return bool(self.width and self.headers and not self.wide)


def paragraphs(*sections: Sequence[Block]) -> list[Block]:
    """Join the sections that have blocks, with an empty line between them."""
    return [block for section in sections if section for block in (Cell(""), *section)][1:]


def paint(text: str, style: str) -> str:
    """Color a text. A style has the words `bold` or `dim`, a color's name, or both."""
    if not (style and text.strip()):
        return text
    words = style.split()
    color = next((word for word in words if word not in ("bold", "dim")), None)
    return click.style(text, fg=color, bold="bold" in words or None, dim="dim" in words or None)


def format_blocks(blocks: Sequence[Block], style: Style) -> str:
    if not style.headers:  # A script wants the rows of the main table and nothing else.
        blocks = [block for block in blocks if isinstance(block, Table)][:1]
    lines, width = [], None if style.wide else style.width
    for block in blocks:
        if isinstance(block, DrawnCell):
            lines.append("".join(paint(*span) for span in block.spans).rstrip() if style.color else block.text)
        elif isinstance(block, Cell):
            wrap_block = widths.wrap_command if isinstance(block, CommandCell) else widths.wrap_line
            color = block.color if style.color else Color.PLAIN
            lines += [paint(line, color.value) for line in wrap_block(printable(block.text), width)]
        elif block.rows:
            lines += _table_lines(block, style, width)
    return "".join(f"{line}\n" for line in lines)


def _table_lines(table: Table[Any], style: Style, width: int | None) -> list[str]:
    from tabulate import tabulate

    columns = table.visible_columns()
    rows = [[column.cell(row) for column in columns] for row in table.rows]
    if style.headers and any(column.header for column in columns):
        rows.insert(0, [Cell(column.header, Color.STRONG) for column in columns])
    texts = [[printable(cell.fitted_text if width else cell.text) for cell in row] for row in rows]
    if width:
        kept = _fitted_columns(table, rows, texts, width)
        rows, columns = list(_fitted_rows(table, rows, texts, kept)), [columns[index] for index in kept]
        texts = [[_padded(cell.text) for cell in row] for row in rows]
    if style.color:
        texts = [
            [paint(text, cell.color.value) for text, cell in zip(*pair, strict=True)]
            for pair in zip(texts, rows, strict=True)
        ]
    lines = tabulate(texts, tablefmt="plain", disable_numparse=True, preserve_whitespace=bool(width))
    lines = lines.replace(_ZERO_WIDTH, "")
    legends = [column.legend for column in columns if column.legend and style.headers]
    faint = Color.FAINT if style.color else Color.PLAIN
    return [*(line.rstrip() for line in lines.split("\n")), *(paint(legend, faint.value) for legend in legends)]


def _padded(text: str) -> str:
    """Make a text as long as it is wide. tabulate counts characters, unless every command imports wcwidth."""
    return text.ljust(widths.text_width(text), _ZERO_WIDTH)


def _ends_in_prose(table: Table[Any]) -> bool:
    return table.ends_in_prose or table.wraps_last or table.visible_columns()[-1].id == "note"


def _fitted_columns(
    table: Table[Any], rows: list[list[Cell]], texts: list[list[str]], width: int
) -> dict[int, widths.ColumnSize]:
    sizes = [
        widths.ColumnSize(
            text=max(map(widths.text_width, set(column_texts))),
            priority=priority,
            cut_to=_WRAPPED_NAME_WIDTH if column.id in _NAME_IDS else None,
        )
        for column, column_texts, priority in zip(
            table.visible_columns(), zip(*texts, strict=True), _priorities(table, rows), strict=True
        )
    ]
    return widths.fit_columns(sizes, width, _ends_in_prose(table))


def _fitted_rows(
    table: Table[Any], rows: list[list[Cell]], texts: list[list[str]], kept: dict[int, widths.ColumnSize]
) -> Iterator[list[Cell]]:
    """Yield the lines of a table that fits. A row whose text is wrapped takes several."""
    cut = len(rows[0]) - 1 if _ends_in_prose(table) and not table.wraps_last else None
    wrap = widths.wrap_line if len(kept) == 1 else widths.wrap
    for cells, row_texts in zip(rows, texts, strict=True):
        parts = [
            [widths.shorten(row_texts[index], size.text)] if index == cut else wrap(row_texts[index], size.text)
            for index, size in kept.items()
        ]
        for line in zip_longest(*parts, fillvalue=""):
            yield [Cell(text, cells[index].color) for text, index in zip(line, kept, strict=True)]


def _priorities(table: Table[Any], rows: list[list[Cell]]) -> list[float]:
    columns = table.visible_columns()
    priorities: list[float] = [widths.KEEP if column.id in _NAME_IDS else column.priority for column in columns]
    if columns[-1].id == "note" and any(row[-1].color in (Color.WARN, Color.BAD) for row in rows):
        # Without its note, a faulty row would look healthy, so every other column goes first.
        priorities[-1] = _DROPPED_LAST
    elif columns[-1].id == "note" and not any(row[-1].text for row in rows[1:]):
        priorities[-1] = max(priorities[-1], 1)
    priorities[0] = widths.KEEP
    if table.wraps_last:
        priorities[-1] = widths.KEEP
    return priorities
