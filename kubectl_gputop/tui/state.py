"""The live screen's state: what each key does to it, and the lines that show it."""

from collections.abc import Sequence

from rich.cells import cell_len

from kubectl_gputop.model.reports import Report
from kubectl_gputop.model.units import duration, pluralize
from kubectl_gputop.render import text
from kubectl_gputop.render.text import Cell, Color, printable
from kubectl_gputop.tui.layout import TableLayout
from kubectl_gputop.tui.pages import Page
from kubectl_gputop.tui.spans import Line, bar, plain, wrapped

KEYS = (
    ("↑ ↓  k j", "move; also PgUp, PgDn, Home, End and the mouse"),
    ("Enter", "open: a job's instances, an instance's devices, a device's job"),
    ("Esc", "clear the filter, or go back"),
    ("/", "filter; a row must contain every word"),
    ("s  S", "sort by the next or the previous column"),
    ("r", "reverse the order"),
    ("w", "more columns"),
    ("?", "these keys"),
    ("q  Ctrl-C", "quit"),
)
_HINTS = "Enter open  Esc back  / filter  s sort  ? keys  q quit"
_FAR = 10**9


class ScreenState:
    def __init__(self, report: Report, pages: Sequence[Page], wide: bool = False) -> None:
        self.report, self.pages, self._wide = report, list(pages), wide
        self.size = 80, 24
        self.typing = self._helping = False
        self._sheet: tuple[tuple[object, ...], Report, TableLayout] | None = None
        self._first_row_line = self._room = 1

    @property
    def page(self) -> Page:
        return self.pages[-1]

    def press(self, key: str, character: str | None = None) -> None:
        page, sheet = self.page, self._current_sheet()
        steps = {"up": -1, "down": 1, "pageup": -self._room, "pagedown": self._room, "home": -_FAR, "end": _FAR}
        if not self.typing:
            steps |= {"k": -1, "j": 1, "g": -_FAR, "G": _FAR, "space": self._room}
        if self._helping:
            self._helping = False
        elif key in steps:
            self.move(page.position + steps[key])
        elif self.typing:
            self._type(key, character)
        elif key in ("enter", "right") and sheet.rows:
            self.pages += filter(None, [page.open(sheet.rows[page.position], self.report)])
        elif key == "escape" and page.filter:
            page.filter = ""
        elif key in ("escape", "left", "backspace") and len(self.pages) > 1:
            self.pages.pop()
        elif key in ("s", "S"):
            headers = [None, *(column.header for column in sheet.columns)]
            at = headers.index(page.sort_header) if page.sort_header in headers else 0
            page.sort_header, page.reverse = headers[(at + (1 if key == "s" else -1)) % len(headers)], False
        else:
            page.reverse ^= key == "r"
            self._wide ^= key == "w"
            self.typing, self._helping = character == "/", character == "?"

    def _type(self, key: str, character: str | None) -> None:
        if key in ("enter", "escape"):
            self.typing, self.page.filter = False, self.page.filter if key == "enter" else ""
        elif key == "backspace":
            self.page.filter = self.page.filter[:-1]
        elif character and character.isprintable():
            self.page.filter += character

    def move(self, position: int) -> None:
        page, rows = self.page, self._current_sheet().rows
        if rows:
            page.position = max(0, min(len(rows) - 1, position))
            page.cursor = page.key(rows[page.position])

    def click(self, line: int) -> None:
        if 0 <= line - self._first_row_line < self._room:
            self.move(self.page.top + line - self._first_row_line)

    def _current_sheet(self) -> TableLayout:
        page = self.page
        state = page, self.size[0], self._wide, page.filter, page.sort_header, page.reverse
        if self._sheet is None or self._sheet[0] != state or self._sheet[1] is not self.report:
            sheet = TableLayout(
                page.table(self.report, self._wide), self.size[0], page.filter, page.sort_header, page.reverse
            )
            self._sheet = state, self.report, sheet
            # The cursor stays with its row; if that has gone, with its place.
            self.move(next((at for at, row in enumerate(sheet.rows) if page.key(row) == page.cursor), page.position))
        return self._sheet[2]

    def lines(self) -> list[Line]:
        (width, height), page, sheet = self.size, self.page, self._current_sheet()
        lines = self._header(width)
        if self._helping:
            lines += [[], *([(f"  {keys:<12}", "bold"), (what, "")] for keys, what in KEYS)]
        else:
            lines += page.heading(self.report, width, height - len(lines) - 1)[: max(0, height - len(lines) - 3)]
            lines += [[]] if height >= 30 else []
            lines.append(sheet.header())
            self._first_row_line, self._room = len(lines), max(1, height - len(lines) - 1)
            lines += self._rows(sheet, width)
        return [*(lines + [[]] * height)[: height - 1], self._footer(sheet, width)]

    def _rows(self, sheet: TableLayout, width: int) -> list[Line]:
        page, total = self.page, len(sheet.rows)
        if not total:
            return [[("No row matches the filter." if sheet.unfiltered else "Nothing to list.", "dim")]]
        page.top = max(0, page.position - self._room + 1, min(page.top, page.position, total - self._room))
        lines = [sheet.line(at) for at in range(page.top, min(total, page.top + self._room))]
        chosen = plain(lines[page.position - page.top])
        lines[page.position - page.top] = [(chosen + " " * (width - cell_len(chosen)), "reverse")]
        return lines

    def _header(self, width: int) -> list[Line]:
        report = self.report
        place = report.context + (f" / {report.namespace}" if report.namespace else "")
        path = " > ".join(page.title for page in self.pages)
        age = "no samples" if report.sample_age_seconds is None else f"{duration(report.sample_age_seconds)} old"
        source = ("simulated" if report.source == "demo" else report.source) + f", {age}"
        state: Line = [("STALE ", "bold red")] if report.stale else []
        title: Line = [("gputop ", "bold cyan"), (printable(place), "bold"), (printable(f"  {path}"), "")]
        lines = [title, _spread(self._totals(), [*state, (source, "dim")], width)]
        for warning in sorted(report.warnings, key=lambda one: not one.stale)[:2]:
            lines += wrapped(Cell(warning.message, Color.BAD if warning.stale else Color.WARN), width, 2)
        return lines

    def _totals(self) -> Line:
        report, duty = self.report, text.mean_duty(self.report.usage)
        if report.devices and not report.nodes:
            gpus = pluralize(sum(bool(device.card) for device in report.devices), "device")
        else:
            gpus = f"{pluralize(report.allocated.gpus, 'GPU')} allocated, {report.requested.gpus} requested"
        return [(f"{gpus}  duty ", ""), *bar(duty.level, 5, duty.tone.value), (f" {duty.text}", duty.tone.value)]

    def _footer(self, sheet: TableLayout, width: int) -> Line:
        page = self.page
        left: Line = [("Any key returns." if self._helping else _HINTS, "dim")]
        if self.typing or page.filter:
            hint = "Enter keeps it, Esc clears it" if self.typing else "Esc clears it"
            left = [(f"/{printable(page.filter)}", "bold"), ("▏" if self.typing else "", ""), (f"  {hint}", "dim")]
        return _spread(left, [(f"{page.position + 1}/{len(sheet.rows)}" if sheet.rows else "", "dim")], width)


def _spread(left: Line, right: Line, width: int) -> Line:
    return [*left, (" " * max(2, width - cell_len(plain(left)) - cell_len(plain(right))), ""), *right]
