"""Runs `--refresh` on the live screen, and opens the views that its keys ask for."""

import asyncio
import signal
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

from kubectl_gputop.analysis.selection import Selection, only_instance
from kubectl_gputop.cli.live_views import QUESTIONS, SCREEN_METRICS, Filters, first_page
from kubectl_gputop.cli.process import stop_signals
from kubectl_gputop.cli.session import Session
from kubectl_gputop.cli.terminal import spinner
from kubectl_gputop.commands.why import ExplainedJob, explain_job, why_request
from kubectl_gputop.kube.login import terminal_taken
from kubectl_gputop.live.frames import LiveView
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.jobs import Focus, Job
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.render.tables import Style
from kubectl_gputop.render.views import View
from kubectl_gputop.rules.context import RuleOptions
from kubectl_gputop.tui.app import Navigator, Top
from kubectl_gputop.tui.feed import FetchFrame
from kubectl_gputop.tui.job_pages import InstancePage, JobPage
from kubectl_gputop.tui.page import Frame, Page
from kubectl_gputop.tui.pages import JobsPage
from kubectl_gputop.tui.state import Destination, ScreenState


def show(
    view: View[Any],
    fetch: Callable[[Focus | None], Any],
    interval: float,
    style: Style,
    instance: str | None = None,
    navigator: Navigator | None = None,
) -> None:
    """Show the live screen until the user quits. `fetch` returns a result, with the history of the job in focus."""
    with spinner("Waiting for the first frame"):
        frame = fetch(None)
    pages = first_pages(view, frame, instance)
    list_page = next((page for page in QUESTIONS if type(pages[0]) is page), JobsPage)
    destination = Destination(list_page, frame.header.namespace, navigator.context) if navigator else None
    contexts = navigator.contexts if navigator else ()
    state = ScreenState(frame, pages, style.wide, destination, list(QUESTIONS), contexts, style.label_keys)
    app = Top(state, fetch, interval, navigator)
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
        for number in stop_signals():
            asyncio.get_running_loop().add_signal_handler(number, app.exit)
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, app.interrupt)
    return await app.run_async()


def _refuse(error: GputopError, focus: Focus | None) -> Frame:
    raise error


class ClusterNavigator:
    """Starts with the view of the command that opened the screen. Later views take over its watches."""

    def __init__(
        self,
        sessions: Mapping[str, Session],
        context: str,
        view: LiveView[Any],
        selection: Selection,
        idleness: RuleOptions,
    ) -> None:
        self._sessions, self._view, self._filters = sessions, view, Filters(selection, idleness)
        self.context, self.contexts, self._namespace = context, list(sessions), selection.namespace
        self._end_other_watches()

    @property
    def _session(self) -> Session:
        return self._sessions[self.context]

    def _end_other_watches(self) -> None:
        for session in self._sessions.values():
            session.end_watches(keep=[self._namespace] if session is self._session else ())

    def open(self, destination: Destination) -> FetchFrame:
        question = QUESTIONS[destination.page](self._filters, destination.namespace).showing(SCREEN_METRICS)
        self.context, self._namespace = destination.context, destination.namespace
        self._end_other_watches()
        if error := self._session.login_error:
            return partial(_refuse, error)
        collector = self._session.collector(question.request, watch=True)
        view = self._view = LiveView(collector, question)
        start = cache(collector.inventory.start)  # A view that the user only passes through is never fetched.

        def fetch(focus: Focus | None) -> Frame:
            start()
            frame: Frame = view.frame(focus)
            return frame

        return fetch

    def set_plot_seconds(self, seconds: float) -> None:
        self._view.set_plot_seconds(seconds)

    def explain(self, job: Job) -> ExplainedJob:
        """Run `why`. It lists for itself, since the open view may lack the nodes or the job's other pods."""
        selection = Selection(namespace=job.namespace, job_name=job.name, kind=str(job.kind))
        with self._session.collector(why_request(selection)) as collector:
            return explain_job(collector.snapshot(), collector.history, collector.lookups, selection)

    def logs_command(self, pod: Pod) -> list[str]:
        if self._session.options.demo:
            raise GputopError(f"On a real cluster, this runs: kubectl logs -n {pod.namespace} {pod.name}")
        if not pod.node:
            raise GputopError(f"{pod.name} has no node yet, and so no log.")
        containers = [*(ending.container for ending in pod.terminations), *pod.gpu_request.containers]
        flags = [f"--namespace={pod.namespace}", *(f"--container={name}" for name in containers[:1])]
        return ["kubectl", "logs", *flags, "--tail=100", "--follow", *self._session.kubectl_flags(), "--", pod.name]
