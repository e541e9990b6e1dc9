"""This module holds the live screen's state. It needs no terminal: keys go in, and lines come out."""

from collections.abc import Sequence

from rich.cells import cell_len

from kubectl_gputop.model.units import duration, pluralize
from kubectl_gputop.render import text
from kubectl_gputop.render.text import Cell, Color, printable
from kubectl_gputop.tui.frame import Frame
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
    """The state is the latest frame and a stack of open pages, of which the last is shown."""

    def __init__(self, frame: Frame, pages: Sequence[Page], wide: bool = False) -> None:
        self.frame, self.pages, self._wide = frame, list(pages), wide
        self.size = 80, 24
        self.typing = self._showing_help = False
        self._layout: TableLayout | None = None
        self._layout_settings: tuple[object, ...] = ()
        self._layout_frame = frame
        self._first_row_line = self._room = 1

    @property
    def page(self) -> Page:
        return self.pages[-1]

    def press(self, key: str, character: str | None = None) -> None:
        page, layout = self.page, self._current_layout()
        steps = {"up": -1, "down": 1, "pageup": -self._room, "pagedown": self._room, "home": -_FAR, "end": _FAR}
        if not self.typing:
            steps |= {"k": -1, "j": 1, "g": -_FAR, "G": _FAR, "space": self._room}
        if self._showing_help:
            self._showing_help = False
        elif key in steps:
            self.move(page.position + steps[key])
        elif self.typing:
            self._type(key, character)
        elif key in ("enter", "right") and layout.rows:
            self.pages += filter(None, [page.open(layout.rows[page.position], self.frame)])
        elif key == "escape" and page.filter:
            page.filter = ""
        elif key in ("escape", "left", "backspace") and len(self.pages) > 1:
            self.pages.pop()
        elif key in ("s", "S"):
            ids = [None, *(column.id for column in layout.columns)]
            index = ids.index(page.sort_column_id) if page.sort_column_id in ids else 0
            page.sort_column_id, page.reverse = ids[(index + (1 if key == "s" else -1)) % len(ids)], False
        else:
            page.reverse ^= key == "r"
            self._wide ^= key == "w"
            self.typing, self._showing_help = character == "/", character == "?"

    def _type(self, key: str, character: str | None) -> None:
        if key in ("enter", "escape"):
            self.typing, self.page.filter = False, self.page.filter if key == "enter" else ""
        elif key == "backspace":
            self.page.filter = self.page.filter[:-1]
        elif character and character.isprintable():
            self.page.filter += character

    def move(self, position: int) -> None:
        page, rows = self.page, self._current_layout().rows
        if rows:
            page.position = max(0, min(len(rows) - 1, position))
            page.cursor = page.key(rows[page.position])

    def click(self, line: int) -> None:
        if 0 <= line - self._first_row_line < self._room:
            self.move(self.page.top + line - self._first_row_line)

    def _current_layout(self) -> TableLayout:
        """Return the layout of the open page, which is made again only when the frame or a setting has changed."""
        page, width = self.page, self.size[0]
        settings = page, width, self._wide, page.filter, page.sort_column_id, page.reverse
        if self._layout is None or self._layout_settings != settings or self._layout_frame is not self.frame:
            self._layout = TableLayout(
                page.table(self.frame, self._wide),
                width=width,
                filter_text=page.filter,
                sort_column_id=page.sort_column_id,
                reverse=page.reverse,
            )
            self._layout_settings, self._layout_frame = settings, self.frame
            # The cursor stays with its row. If that row has gone, the cursor stays in its place.
            matches = (position for position, row in enumerate(self._layout.rows) if page.key(row) == page.cursor)
            self.move(next(matches, page.position))
        return self._layout

    def lines(self) -> list[Line]:
        (width, height), page, layout = self.size, self.page, self._current_layout()
        lines = self._header(width)
        if self._showing_help:
            lines += [[], *([(f"  {keys:<12}", "bold"), (action, "")] for keys, action in KEYS)]
        else:
            lines += page.heading(self.frame, width, height - len(lines) - 1)[: max(0, height - len(lines) - 3)]
            lines += [[]] if height >= 30 else []
            lines.append(layout.header())
            self._first_row_line, self._room = len(lines), max(1, height - len(lines) - 1)
            lines += self._rows(layout, width)
        return [*(lines + [[]] * height)[: height - 1], self._footer(layout, width)]

    def _rows(self, layout: TableLayout, width: int) -> list[Line]:
        page, total = self.page, len(layout.rows)
        if not total:
            return [[("No row matches the filter." if layout.unfiltered_count else "Nothing to list.", "dim")]]
        page.top = max(0, page.position - self._room + 1, min(page.top, page.position, total - self._room))
        lines = [layout.line(position) for position in range(page.top, min(total, page.top + self._room))]
        selected = plain(lines[page.position - page.top])
        lines[page.position - page.top] = [(selected + " " * (width - cell_len(selected)), "reverse")]
        return lines

    def _header(self, width: int) -> list[Line]:
        header = self.frame.header
        place = header.context + (f" / {header.namespace}" if header.namespace else "")
        path = " > ".join(page.title for page in self.pages)
        age = "no samples" if header.sample_age_seconds is None else f"{duration(header.sample_age_seconds)} old"
        source = ("simulated" if header.source == "demo" else header.source) + f", {age}"
        state: Line = [("STALE ", "bold red")] if header.stale else []
        title: Line = [("gputop ", "bold cyan"), (printable(place), "bold"), (printable(f"  {path}"), "")]
        lines = [title, _spread(self._totals(), [*state, (source, "dim")], width)]
        for warning in sorted(header.warnings, key=lambda warning: not warning.stale)[:2]:
            lines += wrapped(Cell(warning.message, Color.BAD if warning.stale else Color.WARN), width, 2)
        return lines

    def _totals(self) -> Line:
        frame, duty = self.frame, text.mean_duty(self.frame.usage)
        if not frame.in_cluster:
            gpus = pluralize(sum(bool(device.card) for device in frame.devices), "device")
        else:
            gpus = f"{pluralize(frame.allocated.gpus, 'GPU')} allocated, {frame.requested.gpus} requested"
        return [(f"{gpus}  duty ", ""), *bar(duty.level, 5, duty.color.value), (f" {duty.text}", duty.color.value)]

    def _footer(self, layout: TableLayout, width: int) -> Line:
        page = self.page
        left: Line = [("Any key returns." if self._showing_help else _HINTS, "dim")]
        if self.typing or page.filter:
            hint = "Enter keeps it, Esc clears it" if self.typing else "Esc clears it"
            left = [(f"/{printable(page.filter)}", "bold"), ("▏" if self.typing else "", ""), (f"  {hint}", "dim")]
        return _spread(left, [(f"{page.position + 1}/{len(layout.rows)}" if layout.rows else "", "dim")], width)


def _spread(left: Line, right: Line, width: int) -> Line:
    return [*left, (" " * max(2, width - cell_len(plain(left)) - cell_len(plain(right))), ""), *right]
