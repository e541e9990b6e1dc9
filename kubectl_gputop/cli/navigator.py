"""Opens the views that the live screen's keys ask for."""

from functools import cache
from typing import Any

from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.cli.live_views import QUESTIONS, SCREEN_METRICS, Filters
from kubectl_gputop.cli.session import Session
from kubectl_gputop.commands.why import ExplainedJob, explain_job, why_request
from kubectl_gputop.live.frames import DEFAULT_PLOT_SECONDS, LiveView
from kubectl_gputop.model.jobs import Job, JobKey
from kubectl_gputop.rules.context import RuleOptions
from kubectl_gputop.tui.feed import Fetch
from kubectl_gputop.tui.navigation import Destination
from kubectl_gputop.tui.pages import Frame


class ClusterNavigator:
    """Starts with the view of the command that opened the screen. Later views take over its watches."""

    def __init__(self, session: Session, view: LiveView[Any], selection: Selection, idleness: RuleOptions) -> None:
        self._session, self._view, self._filters = session, view, Filters(selection, idleness)
        self._namespace = selection.namespace
        self._plot_seconds: float = DEFAULT_PLOT_SECONDS

    def open(self, destination: Destination) -> Fetch:
        question = QUESTIONS[destination.page](self._filters, destination.namespace).showing(SCREEN_METRICS)
        if destination.namespace != self._namespace:
            self._namespace = destination.namespace
            self._session.end_watches(keep=[destination.namespace])
        collector = self._session.collector(question.request, watch=True)
        view = self._view = LiveView(collector, question)
        view.set_plot_seconds(self._plot_seconds)
        start = cache(collector.inventory.start)  # A view that the user only passes through is never fetched.

        def fetch(focus: JobKey | None) -> Frame:
            start()
            frame: Frame = view.frame(focus)
            return frame

        return fetch

    def set_plot_seconds(self, seconds: float) -> None:
        self._plot_seconds = seconds
        self._view.set_plot_seconds(seconds)

    def explain(self, job: Job) -> ExplainedJob:
        """Run `why`. It lists for itself, since the open view may lack the nodes or the job's other pods."""
        selection = Selection(namespace=job.namespace, job_name=job.name, kind=str(job.kind))
        with self._session.collector(why_request(selection)) as collector:
            return explain_job(collector.snapshot(), collector.source, collector.lookups, selection)
