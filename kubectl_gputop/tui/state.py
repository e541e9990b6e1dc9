"""The live screen's state. It needs no terminal: keys go in, and lines come out."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from rich.cells import cell_len

from kubectl_gputop.commands.why import ExplainedJob
from kubectl_gputop.model.jobs import Focus
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.units import DAY, HOUR, MINUTE, duration
from kubectl_gputop.render import gpu_marks
from kubectl_gputop.render.spans import Line, plain, spread, wrapped
from kubectl_gputop.render.text import Cell, Color, printable
from kubectl_gputop.render.views import with_labels
from kubectl_gputop.tui.header import header_lines
from kubectl_gputop.tui.layout import TableLayout
from kubectl_gputop.tui.page import Frame, Page, Preview
from kubectl_gputop.tui.pages import JobsPage
from kubectl_gputop.tui.why_page import WhyPage

KEYS = (
    ("↑ ↓  k j", "move; also PgUp, PgDn, Home, End and the mouse"),
    ("Enter", "open: a job's instances, an instance's devices, a device's job"),
    ("Esc", "clear the filter, or go back"),
    ("/", "filter; every word must be in a row, its owner or its labels"),
    ("s  S", "sort by the next or the previous column"),
    ("r", "reverse the order"),
    ("w", "more columns"),
    ("?", "these keys"),
    ("q  Ctrl-C", "quit"),
)
_HINTS = "Enter open  Esc back  / filter  s sort  ? keys  q quit"
CLUSTER_KEYS = (
    ("1 to 6", "jobs, nodes, devices, idle jobs, findings, events"),
    ("n", "change the namespace; no name means all"),
    ("c", "the next cluster of --contexts"),
    ("y", "why the job under the cursor waits, failed or is not working"),
    ("l", "follow the log of the instance under the cursor, with kubectl"),
    ("t  T", "a longer or a shorter time range for the plots"),
)
_CLUSTER_HINTS = "1-6 views  n namespace  y why  l logs  Enter open  ? keys  q quit"
_JOB_HINTS = "t range {}  y why  l logs  Enter open  Esc back  ? keys  q quit"
_WHY_HINTS = "Esc back  y ask again  l logs  1-6 views  ? keys  q quit"
_PLOT_SECONDS = (30 * MINUTE, 2 * HOUR, 6 * HOUR, DAY, 7 * DAY, 10 * MINUTE)
_FAR = 10**9
_MIN_PREVIEW_LINES = 12


class Destination(Struct, frozen=True, eq=False):
    """One visit to a view. It equals only itself, so a late frame of an earlier visit is dropped."""

    page: type[Page[Any]]
    namespace: str | None
    """None stands for all namespaces."""
    context: str = ""
    """One of those of `--contexts`."""


class ScreenState:
    """The state is the latest frame and a stack of open pages, of which the last is shown."""

    def __init__(
        self,
        frame: Frame,
        pages: Sequence[Page[Any]],
        wide: bool = False,
        destination: Destination | None = None,
        lists: Sequence[type[Page[Any]]] = (),
        contexts: Sequence[str] = (),
        label_keys: Sequence[str] = (),
    ) -> None:
        """Start on the last of `pages`. The keys 1, 2 and so on lead to `lists`."""
        self._lists = {str(number): page for number, page in enumerate(lists, 1)}
        self._contexts, self._label_keys = contexts, label_keys
        self._preview = Preview()
        self.notice = ""
        """It takes the place of the hints until the next key."""
        self.destination = self._last_shown = destination
        """The user has asked for this view. Without one, the keys that need a cluster do nothing."""
        self.plot_seconds: float = _PLOT_SECONDS[0]
        self._failure: Exception | None = None
        self._namespace_input: str | None = None
        self.frame, self.pages, self._wide = frame, list(pages), wide
        self.size = 80, 24
        self.typing = self._showing_help = False
        self._layout: TableLayout | None = None
        self._layout_settings: tuple[object, ...] = ()
        self._layout_frame = frame
        self._first_row_line = self._room = 1

    @property
    def page(self) -> Page[Any]:
        return self.pages[-1]

    @property
    def focus(self) -> Focus | None:
        """What the lines that were drawn last have plots of."""
        return self.page.focus or self._preview.focus

    def pod_under_cursor(self) -> Pod | None:
        if self._awaits_view or self._showing_help:
            return None
        rows = self._current_layout().rows
        return self.page.pod_of(rows[self.page.position] if rows else None, self.frame)

    @property
    def takes_text(self) -> bool:
        return self.typing or self._namespace_input is not None

    @property
    def _awaits_view(self) -> bool:
        """Whether the frame is of another view or of one that has failed, and so is not shown."""
        return self.destination is not self._last_shown or self._failure is not None

    def receive(self, destination: Destination | None, answer: Frame | Exception) -> None:
        """Take a view's frame, or the reason why it has none, unless the user has left that view."""
        if destination is not self.destination:
            return
        if isinstance(answer, Exception):
            self._failure = answer
        else:
            self.frame, self._last_shown, self._failure = answer, destination, None

    def receive_explanation(self, page: WhyPage, answer: ExplainedJob | Exception) -> None:
        page.answer, self._layout = answer, None

    def press(self, key: str, character: str | None = None) -> None:
        self.notice = ""
        if self._namespace_input is not None:
            self._type_namespace(self._namespace_input, key, character)
        elif self._showing_help:
            self._showing_help = False
        elif self.destination and not self.typing and key in (*self._lists, "n", "c", "t", "T", "y"):
            self._press_cluster_key(self.destination, key)
        elif not self._awaits_view:
            self._press_page_key(key, character)
        elif key in ("escape", "left", "backspace") and self._last_shown:
            self._go_to(self._last_shown.page, self._last_shown.namespace, self._last_shown.context)
        else:
            self._showing_help = character == "?"

    def _go_to(self, page: type[Page[Any]], namespace: str | None, context: str | None = None) -> None:
        context = context or (self.destination.context if self.destination else "")
        self.destination, self._failure, self.pages = Destination(page, namespace, context), None, [page()]

    def _go_to_next_context(self, destination: Destination) -> None:
        if len(self._contexts) > 1:
            following = self._contexts[(self._contexts.index(destination.context) + 1) % len(self._contexts)]
            self._go_to(destination.page, destination.namespace, following)

    def _press_cluster_key(self, destination: Destination, key: str) -> None:
        if key in self._lists:
            self._go_to(self._lists[key], destination.namespace)
        elif key == "c":
            self._go_to_next_context(destination)
        elif key == "n":
            self._namespace_input = ""
        elif key in ("t", "T"):
            index = _PLOT_SECONDS.index(self.plot_seconds) + (1 if key == "t" else -1)
            self.plot_seconds = _PLOT_SECONDS[index % len(_PLOT_SECONDS)]
        elif not self._awaits_view:
            self._ask_why()

    def _ask_why(self) -> None:
        page, rows = self.page, self._current_layout().rows
        if job := page.job_of(rows[page.position] if rows else None, self.frame):
            if not isinstance(page, WhyPage):
                self.pages.append(WhyPage(job))
            elif page.answer is not None:
                self.pages[-1] = WhyPage(job)

    def _type_namespace(self, name: str, key: str, character: str | None) -> None:
        if key == "escape":
            self._namespace_input = None
        elif key == "enter" and self.destination and not name.endswith("-"):
            page, self._namespace_input = self.destination.page, None
            self._go_to(page if page.namespaced else JobsPage, name or None)
        elif key == "backspace":
            self._namespace_input = name[:-1]
        # The name goes into URLs and queries, so only what a namespace's name may hold is taken.
        elif character and re.fullmatch(r"[a-z0-9][a-z0-9-]{0,62}", name + character):
            self._namespace_input = name + character

    def _press_page_key(self, key: str, character: str | None) -> None:
        page, layout = self.page, self._current_layout()
        steps = {"up": -1, "down": 1, "pageup": -self._room, "pagedown": self._room, "home": -_FAR, "end": _FAR}
        if not self.typing:
            steps |= {"k": -1, "j": 1, "g": -_FAR, "G": _FAR, "space": self._room}
        if key in steps:
            self.move(page.position + steps[key])
        elif self.typing:
            self._type(key, character)
        elif key in ("enter", "right") and layout.rows:
            self.pages += filter(None, [page.open(layout.rows[page.position], self.frame)])
        elif key == "escape" and page.filter:
            page.filter = ""
        elif key in ("escape", "left", "backspace") and len(self.pages) > 1:
            self.pages.pop()
        else:
            self._press_setting_key(key, character)

    def _press_setting_key(self, key: str, character: str | None) -> None:
        page = self.page
        if key in ("s", "S"):
            ids = [None, *(column.id for column in self._current_layout().columns)]
            index = ids.index(page.sort_column_id) if page.sort_column_id in ids else 0
            page.sort_column_id, page.reverse = ids[(index + (1 if key == "s" else -1)) % len(ids)], False
        page.reverse ^= key == "r"
        if key == "w":
            self._wide = not self._wide
            self.notice = "More columns are on, and show where they fit." if self._wide else ""
        self.typing, self._showing_help = character == "/", character == "?"

    def _type(self, key: str, character: str | None) -> None:
        if key in ("enter", "escape"):
            self.typing, self.page.filter = False, self.page.filter if key == "enter" else ""
        elif key == "backspace":
            self.page.filter = self.page.filter[:-1]
        elif character and character.isprintable():
            self.page.filter += character

    def move(self, position: int) -> None:
        if self._awaits_view:
            return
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
            page.width = width
            self._layout = TableLayout(
                with_labels(page.table(self.frame, self._wide), self._label_keys),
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
        self._preview = Preview()
        if self.destination and self._awaits_view:
            return self._waiting_lines(self.destination)
        (width, height), page, layout = self.size, self.page, self._current_layout()
        lines = header_lines(self._title(self.frame.header.namespace), self.frame, width)
        if self._showing_help:
            lines += self._help()
        else:
            lines += page.heading(self.frame, width, height - len(lines) - 1)[: max(0, height - len(lines) - 3)]
            lines.append(layout.header())
            self._first_row_line, self._room = len(lines), max(1, height - len(lines) - 1)
            lines += self._rows(layout, width)
            if layout.rows and (spare := height - len(lines) - 2) >= _MIN_PREVIEW_LINES:
                self._preview = page.preview(layout.rows[page.position], self.frame, width, spare)
                lines += [[("─" * width, "dim")], *self._preview.lines] if self._preview.lines else []
        return [*(lines + [[]] * height)[: height - 1], self._footer(layout, width)]

    def _help(self) -> list[Line]:
        rows = (*CLUSTER_KEYS, *KEYS) if self.destination else KEYS
        marks: Line = [(f"  {'GPU duty':<12}", "bold"), *gpu_marks.LEGEND]
        return [[], *([(f"  {keys:<12}", "bold"), (action, "")] for keys, action in rows), [], marks]

    def _waiting_lines(self, destination: Destination) -> list[Line]:
        width, height = self.size
        lines = [self._title(destination.namespace if destination.page.namespaced else None)]
        if self._showing_help:
            lines += self._help()
        elif self._failure:
            lines += [[], *wrapped(Cell(f"Cannot show this view: {self._failure}", Color.BAD), width, height)]
        else:
            lines += [[], [("Waiting for the first frame.", "dim")]]
        hints: Line = [("Esc back  1-6 views  n namespace  ? keys  q quit", "dim")]
        return [*(lines + [[]] * height)[: height - 1], self._namespace_prompt(width) or hints]

    def _namespace_prompt(self, width: int) -> Line:
        if self._namespace_input is None:
            return []
        prompt, hint = f"Namespace: {self._namespace_input}▏", "  Enter opens it (empty: all), Esc cancels"
        return [(prompt, "bold"), (hint if len(prompt + hint) <= width else "", "dim")]

    def _hints(self) -> str:
        if not self.destination:
            return _HINTS
        if isinstance(self.page, WhyPage):
            return _WHY_HINTS
        if self.page.focus:
            return _JOB_HINTS.format(duration(self.plot_seconds))
        return _CLUSTER_HINTS.replace("Enter open", "c cluster") if len(self._contexts) > 1 else _CLUSTER_HINTS

    def _title(self, namespace: str | None) -> Line:
        context = (self.destination and self.destination.context) or self.frame.header.context
        place = context + (f" / {namespace}" if namespace else "")
        path = " > ".join(page.title for page in self.pages)
        return [("gputop ", "bold cyan"), (printable(place), "bold"), (printable(f"  {path}"), "")]

    def _rows(self, layout: TableLayout, width: int) -> list[Line]:
        page, total = self.page, len(layout.rows)
        if not total:
            return [[("No row matches the filter." if layout.unfiltered_count else "Nothing to list.", "dim")]]
        page.top = max(0, page.position - self._room + 1, min(page.top, page.position, total - self._room))
        lines = [layout.line(position) for position in range(page.top, min(total, page.top + self._room))]
        selected = plain(lines[page.position - page.top])
        lines[page.position - page.top] = [(selected + " " * (width - cell_len(selected)), "reverse")]
        return lines

    def _footer(self, layout: TableLayout, width: int) -> Line:
        if prompt := self._namespace_prompt(width):
            return prompt
        page = self.page
        left: Line = [("Any key returns." if self._showing_help else self._hints(), "dim")]
        if self.notice:
            left = [(printable(self.notice), Color.WARN.value)]
        elif self.typing or page.filter:
            hint = "Enter keeps it, Esc clears it" if self.typing else "Esc clears it"
            left = [(f"/{printable(page.filter)}", "bold"), ("▏" if self.typing else "", ""), (f"  {hint}", "dim")]
        return spread(left, [(f"{page.position + 1}/{len(layout.rows)}" if layout.rows else "", "dim")], width)
