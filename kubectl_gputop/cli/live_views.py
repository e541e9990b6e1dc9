"""The table of the views that the live screen can show. Only a command that opens the screen imports it."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.analysis.snapshot import Snapshot, SnapshotRequest
from kubectl_gputop.analysis.view import select
from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.commands.device import list_devices
from kubectl_gputop.commands.events import EventsQuery, Timeline, read_events
from kubectl_gputop.commands.idle import IdleQuery, list_idle_jobs
from kubectl_gputop.commands.job import JobQuery, JobTotals, list_jobs
from kubectl_gputop.commands.node import hardware_request, list_nodes
from kubectl_gputop.live.findings import findings_request, list_findings
from kubectl_gputop.live.question import Question, on_history, with_rules
from kubectl_gputop.model.units import DAY, MINUTE
from kubectl_gputop.render.devices import DEVICES
from kubectl_gputop.render.hosts import HOSTS
from kubectl_gputop.render.idle import IDLE
from kubectl_gputop.render.job_detail import JOB_DETAIL
from kubectl_gputop.render.jobs import JOBS
from kubectl_gputop.render.nodes import NODE_DETAIL, NODES
from kubectl_gputop.render.periods import JOB_PERIOD
from kubectl_gputop.render.views import View
from kubectl_gputop.rules.context import RuleOptions
from kubectl_gputop.tui import job_pages, pages
from kubectl_gputop.tui.page import Page

SCREEN_METRICS = DEVICES.needs("wide")
"""From any view, the user can go on to a table of devices."""


class Filters(Struct, frozen=True):
    """The filters of the command line. Each stays in force in the views that it is about; a job's name does not."""

    selection: Selection
    idleness: RuleOptions

    def of_jobs(self, namespace: str | None) -> Selection:
        typed = self.selection
        return Selection(
            namespace=namespace,
            kind=None if typed.job_name else typed.kind,
            job_selector=typed.job_selector,
            owner=typed.owner,
            all_jobs=typed.all_jobs,
        )

    def of_hardware(self, namespace: str | None) -> Selection:
        names, selector = self.selection.node_names, self.selection.node_selector
        return Selection(namespace=namespace, node_names=names, node_selector=selector, with_nodes=not namespace)


def _jobs(filters: Filters, namespace: str | None) -> Question[Any]:
    query = JobQuery(selection=filters.of_jobs(namespace))
    return with_rules(query.snapshot_request(), list_jobs, query)


def _nodes(filters: Filters, namespace: str | None) -> Question[Any]:
    selection = filters.of_hardware(None)
    return with_rules(hardware_request(selection), list_nodes, selection)


def _devices(filters: Filters, namespace: str | None) -> Question[Any]:
    selection = filters.of_hardware(namespace)
    return with_rules(hardware_request(selection), list_devices, selection)


def _idle_jobs(filters: Filters, namespace: str | None) -> Question[Any]:
    query = IdleQuery(selection=filters.of_jobs(namespace), options=filters.idleness)
    return on_history(query.snapshot_request(), list_idle_jobs, query)


def _findings(filters: Filters, namespace: str | None) -> Question[Any]:
    selection = replace(filters.of_jobs(namespace), whole_jobs=True, with_nodes=not namespace)
    return with_rules(findings_request(selection), list_findings, selection)


def _events(filters: Filters, namespace: str | None) -> Question[Any]:
    def answer(snapshot: Snapshot, collector: Collector, _: object) -> Timeline:
        query = EventsQuery(
            start=snapshot.now - DAY, end=snapshot.now, context=snapshot.state.context, namespace=namespace
        )
        timeline = read_events(collector.source, lambda: snapshot.state, collector.now, query, lambda fraction: None)
        jobs = tuple(job for job in snapshot.jobs if job.uses_gpus)
        sample_age = select(snapshot, request.selection).header.sample_age_seconds
        header = replace(timeline.header, sample_age_seconds=sample_age)
        return replace(timeline, header=header, entries=timeline.entries[::-1], jobs=jobs, totals=JobTotals.of(jobs))

    request = SnapshotRequest(selection=Selection(namespace=namespace))
    return Question(request=request, function=answer, rests_on_history=True, keep_seconds=2 * MINUTE)


class ScreenView(Struct, frozen=True):
    view: View[Any] | None
    """The command that prints this view opens the screen on `page`."""
    page: type[Page[Any]]
    question: Callable[[Filters, str | None], Question[Any]] | None = None
    """Gives the request and the function for a namespace. The keys 1, 2 and so on lead to the rows that have one."""


SCREEN_VIEWS = (
    ScreenView(JOBS, pages.JobsPage, _jobs),
    ScreenView(NODES, pages.NodesPage, _nodes),
    ScreenView(DEVICES, pages.DevicesPage, _devices),
    ScreenView(IDLE, pages.IdlePage, _idle_jobs),
    ScreenView(None, pages.FindingsPage, _findings),
    ScreenView(None, pages.EventsPage, _events),
    ScreenView(JOB_DETAIL, job_pages.JobPage),
    ScreenView(JOB_PERIOD, job_pages.PeriodPage),
    ScreenView(NODE_DETAIL, pages.NodePage),
    ScreenView(HOSTS, pages.DevicesPage),
)
QUESTIONS = {row.page: row.question for row in SCREEN_VIEWS if row.question}


def first_page(view: View[Any]) -> type[Page[Any]] | None:
    """Return None for a view that has no page, whose frames are printed even in a terminal."""
    return next((row.page for row in SCREEN_VIEWS if row.view is view), None)
