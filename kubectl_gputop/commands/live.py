"""`--refresh`: runs a command frame after frame. After the first frame, nothing that goes wrong ends the view."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Generic, TypeVar

from msgspec.structs import replace

from kubectl_gputop.accounting.periods import job_periods, with_periods
from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.analysis.view import select
from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.commands.background import BackgroundCache
from kubectl_gputop.commands.idle import IdleList, IdleQuery, list_idle_jobs
from kubectl_gputop.commands.job import GroupList, JobHistory, JobList, JobQuery, group_jobs, list_jobs
from kubectl_gputop.commands.live_cache import PeriodCache, RuleCache, SnapshotCache
from kubectl_gputop.model.errors import GputopError, NotFoundError, UsageError
from kubectl_gputop.model.grouping import Grouping
from kubectl_gputop.model.history import History
from kubectl_gputop.model.jobs import JobKey, RemovedJob
from kubectl_gputop.model.units import MINUTE
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.rules.evaluation import Evaluator

R = TypeVar("R", bound=JobList)
DEFAULT_PLOT_SECONDS = 30 * MINUTE
_KEEP_REMOVED_SECONDS = 30


class LiveView(Generic[R]):
    """Repeats a command on the current snapshot. If that fails, the last result stays, marked as stale."""

    def __init__(self, snapshots: SnapshotCache, command: Callable[[Snapshot], R]) -> None:
        self._snapshots, self._command = snapshots, command
        self._last: R | None = None
        self.set_plot_seconds(DEFAULT_PLOT_SECONDS)

    def set_plot_seconds(self, seconds: float) -> None:
        """Sets how far back the history of the job in focus reaches. Another thread may call it."""
        history = self._snapshots.collector.history
        self._plots = PeriodCache(self._snapshots, lambda snapshot, job: job_periods(snapshot, history, job, seconds))

    def frame(self, focus: JobKey | None = None) -> R:
        """The job in focus comes with its recent history, once that has arrived."""
        last = self._last
        try:
            result = self._command(self._snapshots.current())
        except GputopError as error:
            if last is None:
                raise
            result = self._without_answer(last, error)
        if last:
            result = replace(result, departed=tuple(self._removed_jobs(last, result)))
        self._last = result
        return self._with_plots(result, focus) if focus else result

    def _without_answer(self, last: R, error: GputopError) -> R:
        now = self._snapshots.collector.now()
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

    def _with_plots(self, result: R, focus: JobKey) -> R:
        focused, snapshot = next((job for job in result.jobs if job.key == focus), None), self._snapshots.latest
        try:
            periods = self._plots.get(snapshot, focused, block=False) if focused and snapshot else None
        except GputopError as error:
            return result.with_warnings(ReportWarning(WarningCode.NO_HISTORY, str(error), partial=False))
        if periods is None:
            return result
        jobs = tuple(with_periods(job, periods) if job is focused else job for job in result.jobs)
        return _with_stale_history(replace(result, jobs=jobs), self._plots.error)


def _with_stale_history(result: R, error: GputopError | None) -> R:
    if error is None or any(warning.code is WarningCode.METRICS_STALE for warning in result.header.warnings):
        return result
    message = f"the findings or plots that rest on history are out of date: {error}"
    return result.with_warnings(ReportWarning(WarningCode.METRICS_STALE, message, stale=True))


def live_hardware(
    collector: Collector, command: Callable[[Snapshot, History, Selection, Evaluator], R], selection: Selection
) -> LiveView[R]:
    """For `node`, `device` and the live screen's findings."""
    snapshots = SnapshotCache(collector)
    rules = RuleCache(snapshots)

    def run(snapshot: Snapshot) -> R:
        return _with_stale_history(command(snapshot, collector.history, selection, rules.evaluate), rules.error)

    return LiveView(snapshots, run)


def live_jobs(collector: Collector, query: JobQuery, history: JobHistory | None = None) -> LiveView[JobList]:
    snapshots = SnapshotCache(collector)
    rules, since = RuleCache(snapshots), PeriodCache(snapshots, history.periods) if history else None
    is_first_frame = True

    def command(snapshot: Snapshot) -> JobList:
        nonlocal is_first_frame
        block, is_first_frame = is_first_frame, False
        result = list_jobs(snapshot, collector.history, query, rules.evaluate)
        result = _with_stale_history(result, rules.error)
        if since is None:
            return result
        try:
            periods = since.get(snapshot, result.jobs[0], block)
        except GputopError as error:
            return result.with_warnings(ReportWarning(WarningCode.NO_HISTORY, str(error)))
        if periods is None:
            return result.with_warnings(ReportWarning(WarningCode.NO_HISTORY, "the job's history is still being read."))
        result = result.with_job(with_periods(result.jobs[0], periods)).with_warnings(*periods.warnings)
        return _with_stale_history(result, since.error)

    return LiveView(snapshots, command)


def live_idle_jobs(collector: Collector, query: IdleQuery) -> LiveView[IdleList]:
    return _cached_view(collector, query.selection, lambda snapshot: list_idle_jobs(snapshot, collector.history, query))


def live_groups(collector: Collector, selection: Selection, grouping: Grouping) -> LiveView[GroupList]:
    return _cached_view(
        collector, selection, lambda snapshot: group_jobs(snapshot, collector.history, selection, grouping)
    )


def _cached_view(collector: Collector, selection: Selection, compute: Callable[[Snapshot], R]) -> LiveView[R]:
    """For a command that rests on history throughout, so that its whole result is cached."""
    snapshots = SnapshotCache(collector)
    cache: BackgroundCache[R] = BackgroundCache()

    def command(snapshot: Snapshot) -> R:
        cache.refresh(partial(compute, snapshot), snapshots.history_seconds)
        result = cache.get(block=not cache.has_answer)
        if result is None:
            raise GputopError(f"cannot tell which jobs are idle: {cache.error}")
        current = select(snapshot, selection).header
        warnings = {warning.code: warning for warning in (*result.header.warnings, *current.warnings)}
        if cache.error:
            stale = ReportWarning(WarningCode.METRICS_STALE, f"showing the last answer: {cache.error}", stale=True)
            warnings.setdefault(stale.code, stale)
        return result.shown_at(snapshot.now, warnings.values())

    return LiveView(snapshots, command)
