"""This module fits a table to the live screen."""

from typing import Any

from rich.cells import cell_len

from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.units import natural_order
from kubectl_gputop.render.tables import Table
from kubectl_gputop.render.text import Cell, printable
from kubectl_gputop.tui.spans import Line, bar, fitted

_GAP = 2
_PROSE_WIDTH = 17
_NAME_WIDTH = 13
_LONG_BAR, _SHORT_BAR = 10, 5


def _searched_text(row: object, cells: list[Cell]) -> str:
    """The filter also finds a job by its owner, and a job or a node by its labels, though no column shows them."""
    texts = [cell.text for cell in cells]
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
        self._lay_out(width, table.ends_in_prose)
        if words := filter_text.lower().split():
            texts = (_searched_text(row, cells) for row, cells in self._entries)
            pairs = zip(self._entries, texts, strict=True)
            self._entries = [entry for entry, text in pairs if all(word in text for word in words)]
        self.rows = [row for row, _ in self._entries]

    def _lay_out(self, width: int, ends_in_prose: bool) -> None:
        """Choose the columns and their widths.

        Until the table fits, it gives up long bars, minor columns, the other bars, the other columns that have a
        priority, and only then the ends of names.
        """
        self._with_bars: list[int] = []
        self._widths = widths = dict[int, int]()
        for index in range(len(self.columns)):
            cells = [cells[index] for _, cells in self._entries]
            widths[index] = max((cell_len(printable(text)) for text in {cell.text for cell in cells}), default=0)
            self._with_bars += [index] if any(cell.level is not None for cell in cells) else []
        last = len(self.columns) - 1
        if ends_in_prose:
            widths[last] = min(widths[last], _PROSE_WIDTH)

        def spare() -> int:
            return width + _GAP - sum(self._full_width(index) + _GAP for index in widths)

        def drop(above: int, keep: str | None = None) -> None:
            for index in sorted(widths, key=lambda index: (self.columns[index].priority, index), reverse=True):
                column = self.columns[index]
                if spare() < 0 and column.priority > above and column.id not in (self._sort_column_id, keep):
                    del widths[index]

        def shorten(to: int) -> None:
            texts = [
                index for index in widths if index not in self._with_bars and not (ends_in_prose and index == last)
            ]
            while spare() < 0 and texts and widths[widest := max(texts, key=widths.__getitem__)] > to:
                widths[widest] -= 1

        self._bar_width = _LONG_BAR  # spare() measures with this width.
        self._bar_width = _LONG_BAR if spare() >= _PROSE_WIDTH else _SHORT_BAR
        drop(above=2)
        self._with_bars = self._with_bars if spare() >= 0 else self._with_bars[:1]
        drop(above=1)
        self._with_bars = self._with_bars if spare() >= 0 else []
        drop(above=0, keep="namespace")
        shorten(to=_NAME_WIDTH)
        drop(above=0)
        shorten(to=6)
        if ends_in_prose:
            widths[last] = max(1, widths[last] + spare())

    def _full_width(self, index: int) -> int:
        return max(
            len(self.columns[index].header),
            self._widths[index] + (self._bar_width + 1 if index in self._with_bars else 0),
        )

    def header(self) -> Line:
        line: Line = []
        for index in self._widths:
            column, full = self.columns[index], self._full_width(index)
            sorting = column.id == self._sort_column_id
            arrow = ("▼" if bool(column.sort_key) != self._reverse else "▲") if sorting else ""
            line.append((fitted(column.header + arrow, full + _GAP), "bold cyan" if sorting else "bold"))
        return line

    def line(self, position: int) -> Line:
        line: Line = []
        for index, width in self._widths.items():
            cell = self._entries[position][1][index]
            text, room = printable(cell.text), self._full_width(index)
            if index in self._with_bars:
                line += [*bar(cell.level, self._bar_width, cell.color.value or "blue"), (" ", "")]
                text, room = text.rjust(width), room - self._bar_width - 1
            line += [(fitted(text, room), cell.color.value), (" " * _GAP, "")]
        return line
