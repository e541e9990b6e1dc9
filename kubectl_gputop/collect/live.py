"""One report after another. After the first, nothing that goes wrong ends the view."""

from collections.abc import Iterator

from msgspec.structs import replace

from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.model.errors import GputopError, NotFoundError, ReportWarning, UsageError
from kubectl_gputop.model.jobs import Job, JobKey, RemovedJob
from kubectl_gputop.model.reports import Report
from kubectl_gputop.model.units import MINUTE

_PLOT_SECONDS = 30 * MINUTE
_MOURNING_SECONDS = 30


class Live:
    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self._last: Report | None = None

    def frame(self, focus: JobKey | None = None) -> Report:
        """The job in focus comes with its recent history, once that has arrived."""
        last = self._last
        try:
            report = self._collector.report()
        except GputopError as error:
            if last is None:
                raise
            report = self._without_answer(last, error)
        if last:
            report = replace(report, departed=tuple(self._departures(last, report)))
        self._last = report
        return self._with_plots(report, focus) if focus else report

    def _without_answer(self, last: Report, error: GputopError) -> Report:
        now = self._collector.now()
        if isinstance(error, NotFoundError | UsageError):
            warning = ReportWarning("gone", f"what was shown is gone: {error}", partial=False)
            return Report(now, last.context, last.namespace, last.source, warnings=(warning,))
        warning = ReportWarning("stale", f"showing the last answer: {error}", stale=True)
        warnings = (*(one for one in last.warnings if one.code != warning.code), warning)
        return last.kept_until(now, warnings)

    def _departures(self, last: Report, report: Report) -> Iterator[RemovedJob]:
        shown = {job.key for job in report.jobs}
        for departure in last.departed:
            if departure.job.key not in shown and report.now - departure.at < _MOURNING_SECONDS:
                yield departure
        if left := [job for job in last.jobs if job.key not in shown]:
            existing = {job.key: job for job in self._collector.every_job}
            for job in left:
                if job.key not in existing:
                    yield RemovedJob(job, report.now, deleted=True)
                elif existing[job.key].finished:
                    yield RemovedJob(existing[job.key], report.now, deleted=False)

    def _with_plots(self, report: Report, focus: JobKey) -> Report:
        def plotted(job: Job) -> Job:
            return self._collector.with_history(job, _PLOT_SECONDS, wait=False)

        try:
            return replace(report, jobs=tuple(plotted(job) if job.key == focus else job for job in report.jobs))
        except GputopError as error:
            return replace(report, warnings=(*report.warnings, ReportWarning("no-history", str(error), partial=False)))
