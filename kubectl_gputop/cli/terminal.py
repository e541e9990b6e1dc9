"""What a command writes to stderr: messages and logs, and in a terminal spinners and progress bars."""

import contextlib
import logging
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TextIO

import click

from kubectl_gputop.cli.options import Options
from kubectl_gputop.render.text import Color, printable
from kubectl_gputop.render.widths import wrap_line

_SPINNER_DELAY_SECONDS = 1


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


@contextlib.contextmanager
def spinner(message: str) -> Iterator[None]:
    """Show a spinner on a terminal's stderr, once the wait has become noticeable."""
    done = threading.Event()

    def spin() -> None:
        if not done.wait(_SPINNER_DELAY_SECONDS):
            from rich.console import Console
            from rich.live import Live
            from rich.spinner import Spinner

            console = Console(stderr=True)
            with Live(Spinner("dots", message), console=console, transient=True, redirect_stdout=False):
                done.wait()

    thread = threading.Thread(target=spin, daemon=True)
    if is_terminal(sys.stderr):
        thread.start()
    try:
        yield
    finally:
        done.set()
        if thread.ident:
            thread.join()


@contextlib.contextmanager
def progress_bar(message: str) -> Iterator[Callable[[float], None]]:
    """Show a bar on a terminal's stderr. It yields the function that sets the fraction done."""
    if not is_terminal(sys.stderr):
        yield lambda fraction: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(message, total=1)
        yield lambda fraction: bar.update(task, completed=fraction)


def say(message: str, color: Color = Color.PLAIN) -> None:
    """Write a message to stderr. In a terminal it is wrapped, and has its color."""
    in_terminal = is_terminal(sys.stderr)
    for line in wrap_line(printable(message), shutil.get_terminal_size().columns if in_terminal else None):
        click.echo(click.style(line, fg=color.value) if color.value and has_color(sys.stderr) else line, err=True)


def has_color(stream: TextIO) -> bool:
    return is_terminal(stream) and not os.environ.get("NO_COLOR")


def start_logging(options: Options) -> None:
    """Log to stderr as `-v` asks, but only our own lines, since the libraries' may quote headers."""
    logging.getLogger().addHandler(logging.NullHandler())
    if options.verbosity > 0:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(relativeCreated)6.0fms %(message)s"))
        log = logging.getLogger("kubectl_gputop")
        log.handlers = [handler]
        log.setLevel(logging.INFO if options.verbosity == 1 else logging.DEBUG)
    if options.demo:
        click.echo("This is a simulated cluster (--demo): no number here was measured.", err=True)
