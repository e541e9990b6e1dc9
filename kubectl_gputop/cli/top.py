"""`--refresh` in a terminal."""

import asyncio
import signal

from kubectl_gputop.cli.output import spinner
from kubectl_gputop.kube.login import terminal_taken
from kubectl_gputop.model.reports import Report
from kubectl_gputop.render import views
from kubectl_gputop.report.selection import only_instance
from kubectl_gputop.tui import pages
from kubectl_gputop.tui.app import Frames, Top
from kubectl_gputop.tui.state import ScreenState


def first_pages(view: views.View, report: Report, instance: str | None) -> list[pages.Page]:
    if view is views.JOB_DETAIL:
        job = report.jobs[0]
        below = [pages.InstancePage(only_instance(job, instance), instance)] if instance else []
        return [pages.JobPage(job), *below]
    if view is views.JOBS:
        return [pages.JobsPage()]
    if view is views.NODES:
        return [pages.NodesPage()]
    if view in (views.IDLE, views.JOB_PERIOD):
        return [pages.TablePage("idle" if view is views.IDLE else report.jobs[0].name, view.blocks)]
    return [pages.DevicesPage()]


def show(view: views.View, frames: Frames, interval: float, wide: bool, instance: str | None = None) -> None:
    with spinner("Waiting for the first frame"):
        report = frames(None)
    app = Top(ScreenState(report, first_pages(view, report, instance), wide), frames, interval)

    async def run() -> Exception | None:
        if hasattr(signal, "SIGHUP"):  # Being killed must leave the terminal as it was, too.
            for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, app.exit)
        return await app.run_async()

    terminal_taken.set()
    if error := asyncio.run(run()):
        raise error
    if app.return_code:
        raise RuntimeError("the live screen failed")
