"""This module connects the screen's state to a terminal, through Textual."""

import contextlib
import os
import threading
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
from kubectl_gputop.tui.frame import Frame
from kubectl_gputop.tui.spans import Line
from kubectl_gputop.tui.state import ScreenState

_ROWS_PER_SCROLL = 3


@lru_cache
def _style(name: str, color: bool) -> Style:
    style = Style.parse(name)
    return Style(color="default", bgcolor="default") + (style if color else style.without_color)


class _Canvas(Widget):
    """The canvas fills the terminal with the lines that the state gives it."""

    ALLOW_SELECT = False

    def __init__(self, state: ScreenState) -> None:
        super().__init__()
        self._state, self._color = state, not os.environ.get("NO_COLOR")
        self._lines: list[Line] = []

    def redraw(self) -> None:
        """Send only the lines that changed to the terminal."""
        before, self._lines = self._lines, self._state.lines()
        changed = [y for y, line in enumerate(self._lines) if before[y : y + 1] != [line]]
        if changed:
            self.refresh(*(Region(0, y, self.size.width, 1) for y in changed))

    def render_line(self, y: int) -> Strip:
        line = self._lines[y] if y < len(self._lines) else []
        strip = Strip([Segment(text, _style(style, self._color)) for text, style in line if text])
        return strip.adjust_cell_length(self.size.width, _style("", self._color))

    def on_resize(self, event: events.Resize) -> None:
        self._state.size, self._lines = (event.size.width, max(1, event.size.height)), []
        self.redraw()

    def on_click(self, event: events.Click) -> None:
        self._state.click(event.y)
        self.redraw()

    def on_mouse_scroll_down(self) -> None:
        self._state.move(self._state.page.position + _ROWS_PER_SCROLL)
        self.redraw()

    def on_mouse_scroll_up(self) -> None:
        self._state.move(self._state.page.position - _ROWS_PER_SCROLL)
        self.redraw()


class FrameReady(Message):
    """This message carries a frame to the screen's thread."""

    def __init__(self, frame: Frame) -> None:
        super().__init__()
        self.frame = frame


class FramesFailed(Message):
    """This message carries the error that has ended the frames to the screen's thread."""

    def __init__(self, error: Exception) -> None:
        super().__init__()
        self.error = error


class Top(App[Exception]):
    """This application is the live screen. `run` returns the error that was passed to `abort`, if any.

    Another thread supplies the frames, so a key never waits for one. That thread may use `job_in_focus`, `wait`, `show`
    and `abort`.
    """

    ENABLE_COMMAND_PALETTE = False
    TITLE = "kubectl gputop"
    BINDINGS = [Binding("ctrl+c", "quit", priority=True), Binding("ctrl+z", "suspend_process")]

    def __init__(self, state: ScreenState) -> None:
        super().__init__(ansi_color=True)
        self._state = state
        self._canvas = _Canvas(state)
        self._has_opened, self._has_closed, self._wake_up = threading.Event(), threading.Event(), threading.Event()

    @property
    def job_in_focus(self) -> JobKey | None:
        """The open page plots the history of this job."""
        return self._state.page.focus

    def wait(self, seconds: float) -> bool:
        """Wait that long on the open screen, or until another job comes into focus. Return False once it has closed."""
        self._has_opened.wait()
        self._wake_up.wait(seconds)
        self._wake_up.clear()
        return not self._has_closed.is_set()

    def show(self, frame: Frame) -> None:
        self._post_from_thread(FrameReady(frame))

    def abort(self, error: Exception) -> None:
        self._post_from_thread(FramesFailed(error))

    def _post_from_thread(self, message: Message) -> None:
        with contextlib.suppress(RuntimeError):  # The event loop may have closed meanwhile.
            self.post_message(message)

    def compose(self) -> ComposeResult:
        yield self._canvas

    def on_mount(self) -> None:
        self._has_opened.set()

    def on_unmount(self) -> None:
        self._has_closed.set()
        self._wake_up.set()

    def on_key(self, event: events.Key) -> None:
        if event.key == "q" and not self._state.typing:
            self.exit()
            return
        previous_focus = self.job_in_focus
        self._state.press(event.key, event.character)
        self._canvas.redraw()
        if self.job_in_focus not in (None, previous_focus):
            self._wake_up.set()

    def on_frame_ready(self, message: FrameReady) -> None:
        self._state.frame = message.frame
        self._canvas.redraw()

    def on_frames_failed(self, message: FramesFailed) -> None:
        self.exit(message.error)
