"""Makes the frames of `--refresh`. After the first frame, nothing that goes wrong ends the view."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from kubectl_gputop.accounting.periods import JobPeriods, job_periods, with_periods
from kubectl_gputop.analysis.containers import read_latest_points, with_host_use
from kubectl_gputop.analysis.plot_data import RECENT_PLOT_SECONDS, node_period
from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.analysis.view import select
from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.commands.job import JobList
from kubectl_gputop.commands.node import NodeList
from kubectl_gputop.live.background import BackgroundCache
from kubectl_gputop.live.caches import FocusCache, RuleCache, SnapshotCache
from kubectl_gputop.live.question import Question
from kubectl_gputop.model.errors import GputopError, NotFoundError, UsageError
from kubectl_gputop.model.jobs import Focus, Job, Period, RemovedJob
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.warnings import ReportWarning, WarningCode

R = TypeVar("R", bound=JobList)
_KEEP_REMOVED_SECONDS = 30


class LiveView(Generic[R]):
    """Answers a question on the current snapshot. If that fails, the last result stays, marked as stale."""

    def __init__(self, collector: Collector, question: Question[R]) -> None:
        self._collector, self._question = collector, question
        self.selection = question.request.selection
        self._snapshots = snapshots = SnapshotCache(collector)
        self._rules = RuleCache(snapshots)
        self._results: BackgroundCache[R] = BackgroundCache()
        read = question.periods
        self._periods: FocusCache[Job, JobPeriods] | None = read and FocusCache(
            snapshots, lambda snapshot, job: read(snapshot, collector.source, job)
        )
        self._host_use = FocusCache[Job, Any](
            snapshots, lambda snapshot, job: read_latest_points(snapshot, collector.history, job)
        )
        self._last: R | None = None
        self.set_plot_seconds(RECENT_PLOT_SECONDS)

    def set_plot_seconds(self, seconds: float) -> None:
        """Set how far back the history of the job in focus reaches. Another thread may call it."""
        history = self._collector.history
        self._plots: FocusCache[Job, JobPeriods] = FocusCache(
            self._snapshots, lambda snapshot, job: job_periods(snapshot, history, job, seconds)
        )
        self._node_plots: FocusCache[Node, Period] = FocusCache(
            self._snapshots, lambda snapshot, node: node_period(snapshot, history, node, seconds)
        )

    def frame(self, focus: Focus | None = None) -> R:
        """Return the next frame. The job or node in focus comes with its recent history, once that has arrived."""
        last = self._last
        try:
            snapshot = self._snapshots.current()
            result = self._cached_answer(snapshot) if self._question.rests_on_history else self._answer(snapshot)
        except GputopError as error:
            if last is None:
                raise
            result = self._without_answer(last, error)
        if last:
            result = replace(result, departed=tuple(self._removed_jobs(last, result)))
        self._last = result
        named = next((job.key for job in result.jobs), None) if self._question.request.selection.job_name else None
        result = self._with_host_use(result, focus or named, block=last is None)
        return self._with_plots(result, focus) if focus else result

    def _with_host_use(self, result: R, key: Focus | None, block: bool) -> R:
        job, snapshot = next((job for job in result.jobs if job.key == key), None), self._snapshots.latest
        with contextlib.suppress(GputopError):  # Without an answer, CPU and host memory stay unknown.
            if job and snapshot and (points := self._host_use.get(snapshot, job, block)) and not self._host_use.error:
                return result.with_job(with_host_use(job, points))
        return result

    def _answer(self, snapshot: Snapshot) -> R:
        result = self._question.function(snapshot, self._collector, self._rules.evaluate)
        result = _with_stale_history(result, self._rules.error)
        if self._periods is None:
            return result
        try:
            periods = self._periods.get(snapshot, result.jobs[0], block=self._last is None)
        except GputopError as error:
            return result.with_warnings(ReportWarning(WarningCode.NO_HISTORY, str(error)))
        if periods is None:
            return result.with_warnings(ReportWarning(WarningCode.NO_HISTORY, "the job's history is still being read."))
        result = result.with_job(with_periods(result.jobs[0], periods)).with_warnings(*periods.warnings)
        return _with_stale_history(result, self._periods.error)

    def _cached_answer(self, snapshot: Snapshot) -> R:
        cache = self._results
        seconds = max(self._question.keep_seconds, self._snapshots.history_seconds)
        cache.refresh(partial(self._question.answer, snapshot, self._collector), seconds)
        result = cache.get()
        if result is None:
            raise GputopError(f"cannot read the history: {cache.error}")
        current = select(snapshot, self._question.request.selection).header
        warnings = {warning.code: warning for warning in (*result.header.warnings, *current.warnings)}
        if cache.error:
            stale = ReportWarning(WarningCode.METRICS_STALE, f"showing the last answer: {cache.error}", stale=True)
            warnings.setdefault(stale.code, stale)
        return result.shown_at(snapshot.now, warnings.values())

    def _without_answer(self, last: R, error: GputopError) -> R:
        now = self._collector.now()
        if isinstance(error, NotFoundError | UsageError):
            gone = ReportWarning(WarningCode.GONE, f"what was shown is gone: {error}", partial=False)
            # The job may be back without our knowing, so an empty view is stale whenever its snapshot is.
            warnings = self._snapshots.latest.warnings if self._snapshots.latest else ()
            return last.emptied(now, gone).with_warnings(*(warning for warning in warnings if warning.stale))
        stale = ReportWarning(WarningCode.STALE, f"showing the last answer: {error}", stale=True)
        return last.shown_at(now, (*(warning for warning in last.header.warnings if warning.code != stale.code), stale))

    def _removed_jobs(self, last: JobList, current: JobList) -> Iterator[RemovedJob]:
        now, shown = current.header.now, {job.key for job in current.jobs}
        for removed in last.departed:
            if removed.job.key not in shown and now - removed.at < _KEEP_REMOVED_SECONDS:
                yield removed
        if (dropped := [job for job in last.jobs if job.key not in shown]) and (snapshot := self._snapshots.latest):
            existing = {job.key: job for job in snapshot.state.jobs}
            for job in dropped:
                if job.key not in existing:
                    yield RemovedJob(job, now, deleted=True)
                elif existing[job.key].finished:
                    yield RemovedJob(existing[job.key], now, deleted=False)

    def _with_plots(self, result: R, focus: Focus) -> R:
        if not (snapshot := self._snapshots.latest):
            return result
        job = next((job for job in result.jobs if job.key == focus), None)
        try:
            if job and (periods := self._plots.get(snapshot, job, block=False)):
                return _with_stale_history(result.with_job(with_periods(job, periods)), self._plots.error)
            if isinstance(result, NodeList) and (node := result.node(focus)):
                period = self._node_plots.get(snapshot, node, block=False)
                return _with_stale_history(result.with_node(replace(node, history=period)), self._node_plots.error)
        except GputopError as error:
            return result.with_warnings(ReportWarning(WarningCode.NO_HISTORY, str(error), partial=False))
        return result


def _with_stale_history(result: R, error: GputopError | None) -> R:
    if error is None or any(warning.code is WarningCode.METRICS_STALE for warning in result.header.warnings):
        return result
    message = f"the plots and some findings are out of date: {error}"
    return result.with_warnings(ReportWarning(WarningCode.METRICS_STALE, message, stale=True))
