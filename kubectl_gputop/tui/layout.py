"""A table as the live screen shows it: filtered, sorted, and cut to the width."""

from typing import Any

from rich.cells import cell_len

from kubectl_gputop.model.units import natural_order
from kubectl_gputop.render.tables import Table
from kubectl_gputop.render.text import printable
from kubectl_gputop.tui.spans import Line, bar, fitted

_GAP = 2
_PROSE_WIDTH = 17
_NAME_WIDTH = 13
_LONG_BAR, _SHORT_BAR = 10, 5


class TableLayout:
    def __init__(self, table: Table[Any], width: int, wanted: str, sort_header: str | None, reverse: bool) -> None:
        self.columns = table.visible()
        self.unfiltered = len(table.rows)
        self._sort_header, self._reverse = sort_header, reverse
        self._entries = [(row, [column.cell(row) for column in self.columns]) for row in table.rows]
        self._lay_out(width, table.trims_last)
        if words := wanted.lower().split():
            texts = (" ".join(cell.text for cell in cells).lower() for _, cells in self._entries)
            pairs = zip(self._entries, texts, strict=True)
            self._entries = [entry for entry, text in pairs if all(word in text for word in words)]
        self._sort()
        self.rows = [row for row, _ in self._entries]

    def _sort(self) -> None:
        at = next((at for at, column in enumerate(self.columns) if column.header == self._sort_header), None)
        if at is None:
            self._entries = self._entries[::-1] if self._reverse else self._entries
        elif order := self.columns[at].order:
            sign = 1 if self._reverse else -1  # What is unknown comes last either way.
            self._entries.sort(key=lambda entry: ((value := order(entry[0])) is None, sign * (value or 0)))
        else:
            self._entries.sort(key=lambda entry: natural_order(entry[1][at].text), reverse=self._reverse)

    def _lay_out(self, width: int, ends_in_prose: bool) -> None:
        """Gives up, in this order: long bars, minor columns, all bars but the first, the ends of names, the rest."""
        self._measured: list[int] = []
        self._widths = widths = dict[int, int]()
        for at in range(len(self.columns)):
            cells = [cells[at] for _, cells in self._entries]
            widths[at] = max((cell_len(printable(text)) for text in {cell.text for cell in cells}), default=0)
            self._measured += [at] if any(cell.level is not None for cell in cells) else []
        last = len(self.columns) - 1
        if ends_in_prose:
            widths[last] = min(widths[last], _PROSE_WIDTH)

        def spare() -> int:
            return width + _GAP - sum(self._full_width(at) + _GAP for at in widths)

        def drop(above: int) -> None:
            for at in sorted(widths, key=lambda at: -self.columns[at].priority):
                if spare() < 0 and self.columns[at].priority > above and self.columns[at].header != self._sort_header:
                    del widths[at]

        def shorten(to: int) -> None:
            texts = [at for at in widths if at not in self._measured and not (ends_in_prose and at == last)]
            while spare() < 0 and texts and widths[widest := max(texts, key=widths.__getitem__)] > to:
                widths[widest] -= 1

        self._bar = _LONG_BAR
        self._bar = _LONG_BAR if spare() >= _PROSE_WIDTH else _SHORT_BAR
        drop(above=2)
        self._measured = self._measured if spare() >= 0 else self._measured[:1]
        shorten(to=_NAME_WIDTH)
        drop(above=0)
        shorten(to=6)
        if ends_in_prose:
            widths[last] = max(1, widths[last] + spare())

    def _full_width(self, at: int) -> int:
        return max(len(self.columns[at].header), self._widths[at] + (self._bar + 1 if at in self._measured else 0))

    def header(self) -> Line:
        line: Line = []
        for at in self._widths:
            column, full = self.columns[at], self._full_width(at)
            sorting = column.header == self._sort_header
            arrow = ("▼" if bool(column.order) != self._reverse else "▲") if sorting else ""
            line.append((fitted(column.header + arrow, full + _GAP), "bold cyan" if sorting else "bold"))
        return line

    def line(self, position: int) -> Line:
        line: Line = []
        for at, width in self._widths.items():
            cell = self._entries[position][1][at]
            text, room = printable(cell.text), self._full_width(at)
            if at in self._measured:
                line += [*bar(cell.level, self._bar, cell.tone.value or "blue"), (" ", "")]
                text, room = text.rjust(width), room - self._bar - 1
            line += [(fitted(text, room), cell.tone.value), (" " * _GAP, "")]
        return line
