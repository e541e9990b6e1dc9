"""Connects the screen's state to a terminal, through Textual."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Protocol

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.app import App, ComposeResult, SuspendNotSupported
from textual.binding import Binding
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from kubectl_gputop.commands.why import ExplainedJob
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.render.spans import Line
from kubectl_gputop.tui.feed import Feed, FetchFrame, NewestTaskPool
from kubectl_gputop.tui.logs import follow_logs
from kubectl_gputop.tui.page import Frame
from kubectl_gputop.tui.state import Destination, ScreenState
from kubectl_gputop.tui.why_page import WhyPage

_ROWS_PER_SCROLL = 3
# The open view, and two that the user has left while their servers were slow.
_MAX_FEEDS = 3


@lru_cache
def _style(name: str, color: bool) -> Style:
    style = Style.parse(name)
    return Style(color="default", bgcolor="default") + (style if color else style.without_color)


class _Canvas(Widget):
    """The canvas fills the terminal with the lines that the state gives it."""

    ALLOW_SELECT = False

    def __init__(self, state: ScreenState, changed: Callable[[], None]) -> None:
        super().__init__()
        self._changed = changed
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
        self._changed()

    def on_click(self, event: events.Click) -> None:
        self._state.click(event.y)
        self._changed()

    def on_mouse_scroll_down(self) -> None:
        self._state.move(self._state.page.position + _ROWS_PER_SCROLL)
        self._changed()

    def on_mouse_scroll_up(self) -> None:
        self._state.move(self._state.page.position - _ROWS_PER_SCROLL)
        self._changed()


class Navigator(Protocol):
    """A navigator gets the data that the keys ask for. Only `explain` and the functions from `open` may block."""

    context: str
    contexts: list[str]

    def open(self, destination: Destination) -> FetchFrame:
        """Leave the current view, and return a function that fetches the frames of the new one."""

    def set_plot_seconds(self, seconds: float) -> None: ...

    def explain(self, job: Job) -> ExplainedJob: ...

    def logs_command(self, pod: Pod) -> list[str]:
        """Return the kubectl command that follows this pod's log, or raise GputopError."""


class Top(App[Exception]):
    """The live screen. `run` returns the error that has ended it, if any.

    Each view's frames come from a thread of its own, so a key never waits for one, nor a view for the one before it.
    """

    ENABLE_COMMAND_PALETTE = False
    TITLE = "kubectl gputop"
    BINDINGS = [Binding("ctrl+c", "quit", priority=True), Binding("ctrl+z", "suspend_process")]

    def __init__(
        self, state: ScreenState, fetch: FetchFrame, interval: float, navigator: Navigator | None = None
    ) -> None:
        super().__init__(ansi_color=True)
        self._state, self._interval, self._navigator = state, interval, navigator
        self._canvas = _Canvas(state, self._redraw)
        self._leave_logs: asyncio.Event | None = None
        self._first_destination = state.destination
        self._feed = self._new_feed(fetch)
        self._feeders, self._explainers = NewestTaskPool(_MAX_FEEDS), NewestTaskPool(1)

    def _new_feed(self, fetch: FetchFrame) -> Feed:
        return Feed(fetch, self._interval, partial(self._hand_over, self._take_frame, self._state.destination))

    def _explain(self, navigator: Navigator, page: WhyPage) -> None:
        try:
            self._hand_over(self._take_explanation, page, navigator.explain(page.job))
        except Exception as error:
            self._hand_over(self._take_explanation, page, error)

    def _hand_over(self, take: Callable[..., None], *answer: object) -> None:
        """Have the screen's thread take an answer that another thread has fetched."""
        with contextlib.suppress(RuntimeError):  # The event loop may have closed meanwhile.
            self.call_later(take, *answer)

    def compose(self) -> ComposeResult:
        yield self._canvas

    def on_mount(self) -> None:
        self._feed.focus = self._state.focus
        self._feeders.submit(partial(self._feed.run, at_once=self._feed.focus is not None))

    def on_unmount(self) -> None:
        self._feed.stop()

    def on_key(self, event: events.Key) -> None:
        state = self._state
        if event.key == "q" and not state.takes_text:
            self.exit()
            return
        if event.key == "l" and self._navigator and not state.takes_text:
            self._open_logs(self._navigator)
        else:
            self._press(event)
        self._redraw()

    def _press(self, event: events.Key) -> None:
        state = self._state
        destination, page, plot_seconds = state.destination, state.page, state.plot_seconds
        state.press(event.key, event.character)
        if navigator := self._navigator:
            if state.destination and state.destination is not destination:
                self._feed.stop()
                self._feed = self._new_feed(navigator.open(state.destination))
                navigator.set_plot_seconds(state.plot_seconds)
                self._feeders.submit(partial(self._feed.run, at_once=True))
            if state.plot_seconds != plot_seconds:
                navigator.set_plot_seconds(state.plot_seconds)
                self._feed.wake()
            if state.page is not page and isinstance(state.page, WhyPage):
                self._explainers.submit(partial(self._explain, navigator, state.page))

    def _open_logs(self, navigator: Navigator) -> None:
        if not (pod := self._state.pod_under_cursor()):
            self._state.notice = "There is no pod under the cursor."
            return
        try:
            command = navigator.logs_command(pod)
        except GputopError as error:
            self._state.notice = str(error)
            return
        if not self._leave_logs:
            self._leave_logs = asyncio.Event()
            self.run_worker(self._show_logs(command, f"{pod.namespace}/{pod.name}", self._leave_logs))

    async def _show_logs(self, command: list[str], name: str, leave: asyncio.Event) -> None:
        """Hand the terminal to kubectl. Frames keep arriving meanwhile, and are not drawn."""
        try:
            with self.suspend():
                await follow_logs(command, name, leave)
        except SuspendNotSupported:
            self._state.notice = "This terminal cannot be handed to kubectl."
        self._leave_logs = None
        self._canvas.refresh()
        self._redraw()

    def interrupt(self) -> None:
        """Handle SIGINT, which ends the log that is being followed, or else the screen."""
        if self._leave_logs:
            self._leave_logs.set()
        else:
            self.exit()

    def _redraw(self) -> None:
        if self._leave_logs:
            return
        self._canvas.redraw()
        previous_focus, self._feed.focus = self._feed.focus, self._state.focus
        if self._feed.focus not in (None, previous_focus):
            self._feed.wake()

    def _take_frame(self, destination: Destination | None, answer: Frame | Exception) -> None:
        # A view that a key has opened may be denied or out of reach, and is tried again. Any other error ends us.
        is_refusal = isinstance(answer, GputopError) and destination is not self._first_destination
        if isinstance(answer, Exception) and not is_refusal:
            self.exit(answer)
            return
        self._state.receive(destination, answer)
        self._redraw()

    def _take_explanation(self, page: WhyPage, answer: ExplainedJob | Exception) -> None:
        self._state.receive_explanation(page, answer)
        self._redraw()
