"""This module runs `--refresh` in a terminal: it opens the live screen, and fetches the frames that it shows."""

import asyncio
import signal
import time
from collections.abc import Callable

from kubectl_gputop.analysis.selection import only_instance
from kubectl_gputop.cli.signals import stop_signals
from kubectl_gputop.cli.terminal import spinner
from kubectl_gputop.kube.login import terminal_taken
from kubectl_gputop.model.jobs import JobKey
from kubectl_gputop.render.views import R, StartPage, View
from kubectl_gputop.threads import spawn
from kubectl_gputop.tui.app import Top
from kubectl_gputop.tui.frame import Frame
from kubectl_gputop.tui.pages import InstancePage, Page
from kubectl_gputop.tui.start import STARTS
from kubectl_gputop.tui.state import ScreenState

_HISTORY_POLL_SECONDS = 0.25
_MIN_PAUSE_SECONDS = 0.05


def show(
    view: View[R], fetch: Callable[[JobKey | None], R], interval: float, wide: bool, instance: str | None = None
) -> None:
    """Show the live screen until the user quits. `fetch` returns a result, with the history of the job in focus."""
    assert view.start_page, "the view has no live screen"
    to_frame = STARTS[view.start_page].frame
    with spinner("Waiting for the first frame"):
        frame = to_frame(fetch(None))
    app = Top(ScreenState(frame, first_pages(view.start_page, frame, instance), wide))
    terminal_taken.set()
    spawn(supply_frames, app, lambda focus: to_frame(fetch(focus)), interval)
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


def supply_frames(app: Top, fetch: Callable[[JobKey | None], Frame], interval: float) -> None:
    """Hand the screen a new frame at each interval, until it closes. An error closes it."""
    pause = 0 if app.job_in_focus else interval
    try:
        while app.wait(pause):
            started, focus = time.monotonic(), app.job_in_focus
            frame = fetch(focus)
            app.show(frame)
            if _awaits_history(frame, focus):
                pause = _HISTORY_POLL_SECONDS
            else:
                pause = max(_MIN_PAUSE_SECONDS, interval - (time.monotonic() - started))
    except Exception as error:
        app.abort(error)


def _awaits_history(frame: Frame, focus: JobKey | None) -> bool:
    """Say whether the history of the job in focus is still on its way. After a warning it may never come."""
    return not frame.header.warnings and any(job.key == focus and not job.history for job in frame.jobs)


async def _run(app: Top) -> Exception | None:
    if hasattr(signal, "SIGHUP"):  # A signal must leave the terminal as it was, too.
        for number in (*stop_signals(), signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, app.exit)
    return await app.run_async()
