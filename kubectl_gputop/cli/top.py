"""Runs `--refresh` in a terminal, on the live screen."""

import asyncio
import signal
from collections.abc import Callable
from typing import Any

from kubectl_gputop.analysis.selection import only_instance
from kubectl_gputop.cli.live_views import QUESTIONS, first_page
from kubectl_gputop.cli.signals import stop_signals
from kubectl_gputop.cli.terminal import spinner
from kubectl_gputop.kube.login import terminal_taken
from kubectl_gputop.model.jobs import JobKey
from kubectl_gputop.render.views import View
from kubectl_gputop.tui.app import Top
from kubectl_gputop.tui.navigation import Destination, Navigator
from kubectl_gputop.tui.pages import InstancePage, JobPage, JobsPage, Page
from kubectl_gputop.tui.state import ScreenState


def show(
    view: View[Any],
    fetch: Callable[[JobKey | None], Any],
    interval: float,
    wide: bool,
    instance: str | None = None,
    navigator: Navigator | None = None,
) -> None:
    """Show the live screen until the user quits. `fetch` returns a result, with the history of the job in focus."""
    with spinner("Waiting for the first frame"):
        frame = fetch(None)
    pages = first_pages(view, frame, instance)
    list_page = next((page for page in QUESTIONS if type(pages[0]) is page), JobsPage)
    destination = Destination(list_page, frame.header.namespace) if navigator else None
    app = Top(ScreenState(frame, pages, wide, destination, list(QUESTIONS)), fetch, interval, navigator)
    terminal_taken.set()
    if error := asyncio.run(_run(app)):
        raise error
    if app.return_code:
        raise RuntimeError("the live screen failed")


def first_pages(view: View[Any], frame: Any, instance: str | None = None) -> list[Page[Any]]:
    """Return the pages that are open at the start. With `-i`, the instance's page lies on top of its job's."""
    page = first_page(view)
    assert page, "the view has no live screen"
    if instance and page is JobPage:
        return [page.opening(frame), InstancePage(only_instance(frame.jobs[0], instance), instance)]
    return [page.opening(frame)]


async def _run(app: Top) -> Exception | None:
    if hasattr(signal, "SIGHUP"):  # A signal must leave the terminal as it was, too.
        for number in (*stop_signals(), signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, app.exit)
    return await app.run_async()
