"""This module runs `--refresh` in a terminal: it opens the live screen, and fetches the frames that it shows."""

import asyncio
import signal
from collections.abc import Callable

from kubectl_gputop.analysis.selection import only_instance
from kubectl_gputop.cli.signals import stop_signals
from kubectl_gputop.cli.terminal import spinner
from kubectl_gputop.kube.login import terminal_taken
from kubectl_gputop.model.jobs import JobKey
from kubectl_gputop.render.views import R, StartPage, View
from kubectl_gputop.tui.app import Top
from kubectl_gputop.tui.frame import Frame
from kubectl_gputop.tui.navigation import Destination, Listing, Navigator
from kubectl_gputop.tui.pages import InstancePage, Page
from kubectl_gputop.tui.start import STARTS
from kubectl_gputop.tui.state import ScreenState

_LISTINGS = {
    StartPage.IDLE: Listing.IDLE,
    StartPage.NODES: Listing.NODES,
    StartPage.NODE_DEVICES: Listing.DEVICES,
    StartPage.DEVICES: Listing.DEVICES,
}


def show(
    view: View[R],
    fetch: Callable[[JobKey | None], R],
    interval: float,
    wide: bool,
    instance: str | None = None,
    navigator: Navigator | None = None,
) -> None:
    """Show the live screen until the user quits. `fetch` returns a result, with the history of the job in focus."""
    assert view.start_page, "the view has no live screen"
    to_frame = STARTS[view.start_page].frame
    with spinner("Waiting for the first frame"):
        frame = to_frame(fetch(None))
    destination = Destination(_LISTINGS.get(view.start_page, Listing.JOBS), frame.header.namespace)
    state = ScreenState(frame, first_pages(view.start_page, frame, instance), wide, destination if navigator else None)
    app = Top(state, lambda focus: to_frame(fetch(focus)), interval, navigator)
    terminal_taken.set()
    if error := asyncio.run(_run(app)):
        raise error
    if app.return_code:
        raise RuntimeError("the live screen failed")


def first_pages(start_page: StartPage, frame: Frame, instance: str | None) -> list[Page]:
    """Return the pages that are open at the start. With `-i`, the instance's page lies on top of its job's."""
    pages = [STARTS[start_page].page(frame)]
    if instance and start_page is StartPage.JOB:
        pages.append(InstancePage(only_instance(frame.jobs[0], instance), instance))
    return pages


async def _run(app: Top) -> Exception | None:
    if hasattr(signal, "SIGHUP"):  # A signal must leave the terminal as it was, too.
        for number in (*stop_signals(), signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, app.exit)
    return await app.run_async()
