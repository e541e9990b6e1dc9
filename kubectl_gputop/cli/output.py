"""Prints a command's result once, or frame after frame."""

import contextlib
import select
import shutil
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic

from msgspec.structs import replace

from kubectl_gputop.cli.options import Options
from kubectl_gputop.cli.terminal import has_color, is_terminal, say, spinner
from kubectl_gputop.model.jobs import Focus
from kubectl_gputop.model.results import R
from kubectl_gputop.model.units import DAY
from kubectl_gputop.model.warnings import WarningCode
from kubectl_gputop.render.tables import Style
from kubectl_gputop.render.text import Color
from kubectl_gputop.render.views import View, render

if TYPE_CHECKING:
    from kubectl_gputop.tui.app import Navigator


class Printer(Generic[R]):
    """Writes results to stdout in the format that `-o` names, and their warnings to stderr."""

    def __init__(self, view: View[R], options: Options) -> None:
        self._view, self._output, self._interval = view, options.output, options.interval
        self._warned: set[WarningCode] = set()
        self.tabular = options.output in (None, "wide")
        streams = (sys.stdin, sys.stdout, sys.stderr)  # Textual draws the live screen on stderr.
        self.interactive = (
            options.refresh and self.tabular and not options.no_headers and all(map(is_terminal, streams))
        )
        if self.interactive:
            from kubectl_gputop.cli.live_views import first_page

            self.interactive = first_page(view) is not None
        self.style = Style(
            wide=options.output == "wide",
            headers=not options.no_headers,
            color=has_color(sys.stdout),
            width=shutil.get_terminal_size().columns if is_terminal(sys.stdout) else None,
            height=shutil.get_terminal_size().lines,
            label_keys=options.label_columns,
        )

    def once(self, compute: Callable[[], R]) -> R:
        with spinner("Waiting for the answer"):
            result = compute()
        self.show(result)
        return result

    def show(self, result: R, streaming: bool = False) -> bool:
        """Print a result and its new warnings, and tell whether anybody still reads stdout."""
        for warning in result.header.warnings:
            if warning.code not in self._warned:
                say(f"warning: {warning.message}", Color.WARN)
        self._warned = {warning.code for warning in result.header.warnings}
        return self.write_result(result, streaming)

    def write_result(self, result: R, streaming: bool = False) -> bool:
        text = render(self._view, result, self._output, self.style, streaming)
        if not text and self.tabular and self._view.nothing:
            namespace = result.header.namespace
            where = f" in namespace {namespace}. Try -A for all namespaces" if namespace else ""
            say(f"{self._view.nothing}{where}.")
        return _write(text + ("\n" if streaming and self.tabular else ""))

    def follow(
        self,
        next_frame: Callable[[Focus | None], R],
        instance: str | None = None,
        navigator: "Navigator | None" = None,
    ) -> None:
        """Show the live screen or print plain frames, until Ctrl-C or until the reader goes."""
        with contextlib.suppress(KeyboardInterrupt):
            if self.interactive:
                from kubectl_gputop.cli import screen

                screen.show(self._view, next_frame, self._interval, self.style, instance, navigator)
                return
            while True:
                started = time.monotonic()
                if not self.show(next_frame(None), streaming=True):
                    return
                if self._output == "csv":
                    self.style = replace(self.style, headers=False)
                if _reader_leaves_within(self._interval - (time.monotonic() - started)):
                    return


def _write(text: str) -> bool:
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except BrokenPipeError:
        return False
    return True


def _reader_leaves_within(seconds: float) -> bool:
    if sys.platform != "linux":
        time.sleep(max(0, seconds))
        return False
    watcher = select.poll()
    watcher.register(sys.stdout, 0)  # Errors and hang-ups are always reported.
    while seconds > DAY:  # One poll cannot wait for 25 days.
        if watcher.poll(DAY * 1000):
            return True
        seconds -= DAY
    return bool(watcher.poll(max(0, seconds) * 1000))
