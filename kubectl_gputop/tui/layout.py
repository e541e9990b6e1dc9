"""Fits a table to the live screen."""

from typing import Any

from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.units import natural_order
from kubectl_gputop.render.spans import Line, bar, fitted
from kubectl_gputop.render.tables import Table
from kubectl_gputop.render.text import Cell, printable
from kubectl_gputop.render.widths import GAP, KEEP, MIN_PROSE_WIDTH, ColumnSize, fit_columns, text_width

_NAME_WIDTH = 13
_MIN_TEXT_WIDTH = 6


def _searched_text(row: object, cells: list[Cell]) -> str:
    """Return what the filter searches: the cells, and the owner and labels that no column shows."""
    texts = [text for cell in cells for text in (cell.text, cell.brief) if text]
    if isinstance(row, Job | Node):
        texts += [f"{key}={value}" for key, value in row.labels.items()]
    if isinstance(row, Job) and row.owner:
        texts.append(f"owner={row.owner}")
    return " ".join(texts).lower()


class TableLayout:
    """A layout holds a table's rows, filtered and sorted, and the columns that fit into the screen's width."""

    def __init__(
        self, table: Table[Any], *, width: int, filter_text: str, sort_column_id: str | None, reverse: bool
    ) -> None:
        self.columns = table.visible_columns()
        self.unfiltered_count = len(table.rows)
        self._sort_column_id, self._reverse = sort_column_id, reverse
        if sort_column := next((column for column in self.columns if column.id == sort_column_id), None):
            rows = sort_column.sort(table.rows, reverse, text_key=natural_order)
        else:
            rows = list(reversed(table.rows) if reverse else table.rows)
        self._entries = [(row, [column.cell(row) for column in self.columns]) for row in rows]
        # The widths come from all rows, so that the columns stay in place while the user types a filter.
        sizes = [self._size(index, table.ends_in_prose) for index in range(len(self.columns))]
        self._sizes = fit_columns(sizes, width, table.ends_in_prose)
        if words := filter_text.lower().split():
            texts = (_searched_text(row, cells) for row, cells in self._entries)
            pairs = zip(self._entries, texts, strict=True)
            self._entries = [entry for entry, text in pairs if all(word in text for word in words)]
        self.rows = [row for row, _ in self._entries]

    def _size(self, index: int, ends_in_prose: bool) -> ColumnSize:
        column, cells = self.columns[index], [cells[index] for _, cells in self._entries]
        is_prose = ends_in_prose and column is self.columns[-1]
        priority = 0 if column.id == "namespace" else column.priority or KEEP
        widest = max((text_width(printable(text)) for text in {cell.fitted_text for cell in cells}), default=0)
        return ColumnSize(
            text=widest,
            least=max(len(column.header), min(widest, MIN_PROSE_WIDTH if is_prose else _MIN_TEXT_WIDTH)),
            priority=KEEP if column.id == self._sort_column_id else priority,
            has_bar=any(cell.level is not None for cell in cells),
            cut_to=None if is_prose else _NAME_WIDTH,
        )

    def header(self) -> Line:
        line: Line = []
        for index, size in self._sizes.items():
            column = self.columns[index]
            if column.id == self._sort_column_id:
                arrow = "▼" if bool(column.sort_key) != self._reverse else "▲"
                line.append((fitted(column.header + arrow, size.total + GAP), "bold cyan"))
            else:
                line.append((fitted(column.header, size.total + GAP), "bold"))
        return line

    def line(self, position: int) -> Line:
        line: Line = []
        for index, size in self._sizes.items():
            cell = self._entries[position][1][index]
            text, room = printable(cell.fitted_text), size.total
            if size.bar:
                line += [*bar(cell.level, size.bar, cell.color.value or "blue"), (" ", "")]
                text, room = text.rjust(size.text), room - size.bar - 1
            line += [(fitted(text, room), cell.color.value), (" " * GAP, "")]
        return line
