"""Prints a report once, or again and again."""

import contextlib
import logging
import os
import select
import shutil
import sys
import time
from collections.abc import Callable
from typing import Any, TextIO

import click
from msgspec.structs import replace

from kubectl_gputop.cli.terminal import is_terminal, spinner
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.jobs import JobKey
from kubectl_gputop.model.reports import Report
from kubectl_gputop.render.tables import Style, paint
from kubectl_gputop.render.text import Color, printable
from kubectl_gputop.render.views import View, render


def start_logging(flags: dict[str, Any]) -> None:
    """Only our own log: the libraries' may quote headers."""
    logging.getLogger().addHandler(logging.NullHandler())
    if flags["verbosity"] > 0:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(relativeCreated)6.0fms %(message)s"))
        log = logging.getLogger("kubectl_gputop")
        log.handlers = [handler]
        log.setLevel(logging.INFO if flags["verbosity"] == 1 else logging.DEBUG)
    if flags["demo"]:
        click.echo("This is a simulated cluster (--demo): no number here was measured.", err=True)


def _has_color(stream: TextIO) -> bool:
    return is_terminal(stream) and not os.environ.get("NO_COLOR")


class Printer:
    def __init__(self, view: View[Report], flags: dict[str, Any]) -> None:
        self._view = view
        self._output: str | None = flags["output"]
        self._warned: set[str] = set()
        self.tabular = self._output in (None, "wide")
        self.live: bool = flags.get("refresh", False)
        self.interactive = self.tabular and not flags["no_headers"] and all(map(is_terminal, (sys.stdin, sys.stdout)))
        self._interval: float = flags.get("interval", 0)
        self.style = Style(
            wide=self._output == "wide",
            headers=not flags["no_headers"],
            color=_has_color(sys.stdout),
            width=shutil.get_terminal_size().columns if is_terminal(sys.stdout) else None,
        )

    def once(self, produce: Callable[[], Report]) -> Report:
        with spinner("Waiting for the answer"):
            report = produce()
        self.show(report)
        return report

    def show(self, report: Report, streaming: bool = False) -> bool:
        """False if nobody reads stdout any more."""
        for warning in report.warnings:
            if warning.code not in self._warned:
                line = f"warning: {printable(warning.message)}"
                click.echo(paint(line, Color.WARN) if _has_color(sys.stderr) else line, err=True)
        self._warned = {warning.code for warning in report.warnings}
        text = render(self._view, report, self._output, self.style, streaming)
        if not text and self.tabular and self._view.nothing:
            where = f" in namespace {report.namespace}. Try -A for all namespaces" if report.namespace else ""
            click.echo(printable(f"{self._view.nothing}{where}."), err=True)
        return write(text + ("\n" if streaming and self.tabular else ""))

    def follow(self, frames: Callable[[JobKey | None], Report], instance: str | None = None) -> None:
        """The live screen or plain frames, until Ctrl-C or until the reader goes."""
        with contextlib.suppress(KeyboardInterrupt):
            if self.interactive:
                from kubectl_gputop.cli import top

                top.show(self._view, frames, self._interval, self.style.wide, instance)
                return
            while True:
                started = time.monotonic()
                if not self.show(frames(None), streaming=True):
                    return
                if self._output == "csv":
                    self.style = replace(self.style, headers=False)
                if _reader_leaves_within(self._interval - (time.monotonic() - started)):
                    return


def write(text: str) -> bool:
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return False
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise GputopError(f"cannot write the output: {error.strerror}") from error
    return True


def _reader_leaves_within(seconds: float) -> bool:
    if sys.platform != "linux":
        time.sleep(max(0, seconds))
        return False
    watcher = select.poll()
    watcher.register(sys.stdout, 0)  # Errors and hang-ups are always reported.
    return bool(watcher.poll(max(0, seconds) * 1000))
