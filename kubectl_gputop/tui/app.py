"""The live screen in a terminal. Frames are fetched on a thread of their own, so a key never waits for one."""

import contextlib
import os
import threading
import time
from collections.abc import Callable
from functools import lru_cache

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from kubectl_gputop.model.jobs import JobKey
from kubectl_gputop.model.reports import Report
from kubectl_gputop.tui.spans import Line
from kubectl_gputop.tui.state import ScreenState

Frames = Callable[[JobKey | None], Report]
_EAGER_SECONDS = 0.25


@lru_cache
def _style(name: str, color: bool) -> Style:
    style = Style.parse(name)
    return Style(color="default", bgcolor="default") + (style if color else style.without_color)


class _Canvas(Widget):
    ALLOW_SELECT = False

    def __init__(self, board: ScreenState) -> None:
        super().__init__()
        self._board, self._color = board, not os.environ.get("NO_COLOR")
        self._lines: list[Line] = []

    def redraw(self) -> None:
        """Only the lines that changed go to the terminal."""
        before, self._lines = self._lines, self._board.lines()
        changed = [y for y, line in enumerate(self._lines) if before[y : y + 1] != [line]]
        if changed:
            self.refresh(*(Region(0, y, self.size.width, 1) for y in changed))

    def render_line(self, y: int) -> Strip:
        line = self._lines[y] if y < len(self._lines) else []
        strip = Strip([Segment(text, _style(style, self._color)) for text, style in line if text])
        return strip.adjust_cell_length(self.size.width, _style("", self._color))

    def on_resize(self, event: events.Resize) -> None:
        self._board.size, self._lines = (event.size.width, max(1, event.size.height)), []
        self.redraw()

    def on_click(self, event: events.Click) -> None:
        self._board.click(event.y)
        self.redraw()

    def on_mouse_scroll_down(self) -> None:
        self._board.move(self._board.page.position + 3)
        self.redraw()

    def on_mouse_scroll_up(self) -> None:
        self._board.move(self._board.page.position - 3)
        self.redraw()


class FrameReady(Message):
    def __init__(self, content: Report | Exception) -> None:
        super().__init__()
        self.content = content


class Top(App[Exception]):
    """`run` gives the error that ended it, if any."""

    ENABLE_COMMAND_PALETTE = False
    TITLE = "kubectl gputop"
    BINDINGS = [Binding("ctrl+c", "quit", priority=True), Binding("ctrl+z", "suspend_process")]

    def __init__(self, board: ScreenState, frames: Frames, interval: float) -> None:
        super().__init__(ansi_color=True)
        self._board, self._frames, self._interval = board, frames, interval
        self._canvas = _Canvas(board)
        self._wake, self._over = threading.Event(), threading.Event()

    def compose(self) -> ComposeResult:
        yield self._canvas

    def on_mount(self) -> None:
        threading.Thread(target=self._fetch, daemon=True).start()

    def on_unmount(self) -> None:
        self._over.set()
        self._wake.set()

    def on_key(self, event: events.Key) -> None:
        board, focus = self._board, self._board.page.focus
        if event.key == "q" and not board.typing:
            self.exit()
            return
        board.press(event.key, event.character)
        self._canvas.redraw()
        if board.page.focus not in (None, focus):
            self._wake.set()

    def on_frame_ready(self, frame: FrameReady) -> None:
        if isinstance(frame.content, Exception):
            self.exit(frame.content)
        else:
            self._board.report = frame.content
            self._canvas.redraw()

    def _fetch(self) -> None:
        pause = 0 if self._board.page.focus else self._interval
        while True:
            self._wake.wait(pause)
            self._wake.clear()
            if self._over.is_set():
                return
            started, focus = time.monotonic(), self._board.page.focus
            try:
                report = self._frames(focus)
            except Exception as error:
                self.post_message(FrameReady(error))
                return
            with contextlib.suppress(RuntimeError):  # The event loop has closed meanwhile.
                self.post_message(FrameReady(report))
            plotless = not report.warnings and any(job.key == focus and not job.history for job in report.jobs)
            pause = _EAGER_SECONDS if plotless else max(0.05, self._interval - (time.monotonic() - started))
