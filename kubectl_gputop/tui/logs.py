"""Runs `kubectl logs` in the terminal, while the live screen is suspended."""

import asyncio
import contextlib
import os
import subprocess
import sys

import click

from kubectl_gputop import children
from kubectl_gputop.render.text import printable
from kubectl_gputop.threads import spawn


def _say(message: str) -> None:
    click.secho(printable(message), reverse=True, err=True)


async def follow_logs(command: list[str], pod: str, leave: asyncio.Event) -> None:
    """Run the command until the user presses Enter or `leave` is set. What it has printed stays until then."""
    loop, keyboard = asyncio.get_running_loop(), sys.__stdin__.fileno() if sys.__stdin__ else 0

    def read_line() -> None:
        os.read(keyboard, 4096)
        leave.set()

    def report_end(process: subprocess.Popen[bytes]) -> None:
        if process.wait() >= 0 and not leave.is_set():
            _say("kubectl has ended. Enter returns to gputop.")

    _say(f"The log of {pod}. Enter or Ctrl-C returns to gputop.")
    with contextlib.ExitStack() as stack:
        try:
            spawn(report_end, stack.enter_context(children.started(command, stdin=subprocess.DEVNULL)))
        except OSError as error:
            _say(f"Cannot run kubectl: {error.strerror}. Enter returns to gputop.")
        loop.add_reader(keyboard, read_line)
        stack.callback(loop.remove_reader, keyboard)
        await leave.wait()
