"""This module opens the views that the live screen's keys ask for."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.cli.session import Session
from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.commands.device import list_devices
from kubectl_gputop.commands.idle import IdleQuery
from kubectl_gputop.commands.job import JobList, JobQuery
from kubectl_gputop.commands.live import DEFAULT_PLOT_SECONDS, LiveView, live_hardware, live_idle_jobs, live_jobs
from kubectl_gputop.commands.live_findings import findings_request, list_findings
from kubectl_gputop.commands.node import hardware_request, list_nodes
from kubectl_gputop.commands.why import ExplainedJob, explain_job, why_request
from kubectl_gputop.model.jobs import Job, JobKey
from kubectl_gputop.model.samples import SENSORS
from kubectl_gputop.render.jobs import sort_jobs
from kubectl_gputop.rules.context import RuleOptions
from kubectl_gputop.tui.frame import Frame, device_frame, finding_frame, idle_frame, job_frame, node_frame
from kubectl_gputop.tui.navigation import Destination, Listing


class ClusterNavigator:
    """The navigator keeps one collector open at a time. It starts with that of the command that opened the screen."""

    def __init__(
        self, session: Session, collector: Collector, view: LiveView[Any], idleness: RuleOptions | None = None
    ) -> None:
        self._session, self._collector, self._view = session, collector, view
        self._first_request, self._idleness = collector.request, idleness or RuleOptions()
        self._plot_seconds: float = DEFAULT_PLOT_SECONDS

    def close(self) -> None:
        self._collector.factory.close()

    def open(self, destination: Destination) -> Callable[[JobKey | None], Frame]:
        self.close()
        collector, view, to_frame = self._build(destination)
        self._collector, self._view = collector, view
        view.set_plot_seconds(self._plot_seconds)
        started = False

        def fetch(focus: JobKey | None) -> Frame:
            nonlocal started
            try:
                if not started:
                    started = True
                    collector.inventory.start()
                return to_frame(view.frame(focus))
            except Exception:
                collector.factory.close()
                raise

        return fetch

    def set_plot_seconds(self, seconds: float) -> None:
        self._plot_seconds = seconds
        self._view.set_plot_seconds(seconds)

    def explain(self, job: Job) -> ExplainedJob:
        """`why` lists for itself, since the open view may lack the nodes or the job's other pods."""
        selection = Selection(namespace=job.namespace, job_name=job.name, kind=str(job.kind))
        with self._session.collector(why_request(selection)) as collector:
            return explain_job(collector.snapshot(), collector.source, collector.lookups, selection)

    def _selection(self, destination: Destination) -> Selection:
        """The filters of the command line stay, each in the views that it is about. A job's name does not."""
        first = self._first_request.selection
        if destination.listing is Listing.DEVICES and destination.namespace:
            return Selection(
                namespace=destination.namespace, node_names=first.node_names, node_selector=first.node_selector
            )
        if destination.listing in (Listing.NODES, Listing.DEVICES):
            return Selection(node_names=first.node_names, node_selector=first.node_selector, with_nodes=True)
        return Selection(
            namespace=destination.namespace,
            kind=None if first.job_name else first.kind,
            job_selector=first.job_selector,
            owner=first.owner,
            all_jobs=first.all_jobs,
            whole_jobs=destination.listing is Listing.FINDINGS,
            with_nodes=destination.listing is Listing.FINDINGS and destination.namespace is None,
        )

    def _build(self, destination: Destination) -> tuple[Collector, LiveView[Any], Callable[[Any], Frame]]:
        selection, session = self._selection(destination), self._session
        match destination.listing:
            case Listing.JOBS:
                query = JobQuery(selection=selection, shown_metrics=SENSORS)
                collector = session.collector(query.snapshot_request(), watch=True)
                return collector, live_jobs(collector, query), _sorted_job_frame
            case Listing.IDLE:
                idle_query = IdleQuery(selection=selection, options=self._idleness, shown_metrics=SENSORS)
                collector = session.collector(idle_query.snapshot_request(), watch=True)
                return collector, live_idle_jobs(collector, idle_query), idle_frame
            case Listing.FINDINGS:
                collector = session.collector(findings_request(selection), watch=True)
                return collector, live_hardware(collector, list_findings, selection), finding_frame
            case Listing.NODES:
                collector = session.collector(hardware_request(selection, SENSORS), watch=True)
                return collector, live_hardware(collector, list_nodes, selection), node_frame
            case Listing.DEVICES:
                collector = session.collector(hardware_request(selection, SENSORS), watch=True)
                return collector, live_hardware(collector, list_devices, selection), device_frame


def _sorted_job_frame(result: JobList) -> Frame:
    return job_frame(replace(result, jobs=tuple(sort_jobs(result.jobs, "gpus"))))
