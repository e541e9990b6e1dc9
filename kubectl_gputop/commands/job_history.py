"""`job NAME --since`: a job's past, with the pods and the jobs that have been deleted since."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from kubectl_gputop.analysis.attribution import PastJob, attribute
from kubectl_gputop.analysis.deleted_pods import with_deleted_pods
from kubectl_gputop.analysis.periods import JobPeriods, job_periods, with_periods
from kubectl_gputop.analysis.samples import SampleIndex
from kubectl_gputop.analysis.selection import Selection, only_instance
from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.commands.job import JobList, JobQuery, JobTotals, list_jobs
from kubectl_gputop.discovery.kinds import KINDS
from kubectl_gputop.metrics.source import MetricsSource
from kubectl_gputop.model.errors import GputopError, NotFoundError, UsageError
from kubectl_gputop.model.jobs import GroupKind, Job, Status
from kubectl_gputop.model.ledger import Ledger, LedgerQuery
from kubectl_gputop.model.results import Header
from kubectl_gputop.model.units import MINUTE, duration, join_truncated
from kubectl_gputop.model.warnings import ReportWarning, WarningCode

# Controllers shorten a long name to make room for the suffixes of its pods.
_PREFIX_LENGTH = 20
_COVERAGE_SLACK_SECONDS = 10 * MINUTE


class JobHistory:
    """Reads what named jobs did in the period of `--since`."""

    def __init__(self, source: MetricsSource, query: JobQuery, seconds: float, gpu_resources: tuple[str, ...]) -> None:
        self._source, self._query, self._seconds, self._gpu_resources = source, query, seconds, gpu_resources

    def read(self, snapshot: Snapshot, selections: Sequence[Selection]) -> JobList:
        """Returns the job that each selection names, in their order."""
        results = [self._read_job(snapshot, selection) for selection in selections]
        jobs = tuple({job.key: job for result in results for job in result.jobs}.values())
        warnings = dict.fromkeys(warning for result in results for warning in result.header.warnings)
        ages = [age for result in results if (age := result.header.sample_age_seconds) is not None]
        header = replace(results[0].header, warnings=tuple(warnings), sample_age_seconds=max(ages, default=None))
        return JobList(header=header, jobs=jobs, totals=JobTotals.of(jobs))

    def _read_job(self, snapshot: Snapshot, selection: Selection) -> JobList:
        try:
            result = list_jobs(snapshot, self._source, replace(self._query, selection=selection, instance=None))
        except NotFoundError as not_found:
            result = self._deleted_job(snapshot, selection, not_found)
            # The ledger has answered, so there is a past even if no GPU reports now, as when all have been scaled away.
            samples = SampleIndex(replace(snapshot.metrics, history_seconds=float("inf")), snapshot.now)
            snapshot = replace(snapshot, samples=samples)
        else:
            job, warnings = self._with_replaced_pods(snapshot, result.jobs[0])
            result = result.with_job(job).with_warnings(*warnings)
        job = only_instance(result.jobs[0], self._query.instance) if self._query.instance else result.jobs[0]
        try:
            return result.with_job(with_periods(job, job_periods(snapshot, self._source, job, self._seconds)))
        except GputopError as error:
            return result.with_job(job).with_warnings(ReportWarning(WarningCode.NO_HISTORY, str(error)))

    def periods(self, snapshot: Snapshot, job: Job) -> JobPeriods:
        """For a live view, which has found the job and has applied `--instance` to it."""
        job, warnings = self._with_replaced_pods(snapshot, job)
        job = only_instance(job, self._query.instance) if self._query.instance else job
        deleted = tuple(instance for instance in job.instances if instance.recorded_hours)
        return job_periods(snapshot, self._source, job, self._seconds)._replace(deleted=deleted, warnings=warnings)

    def _ledger(self, snapshot: Snapshot, namespace: str | None, prefixes: tuple[str, ...]) -> Ledger:
        query = LedgerQuery(
            start=snapshot.now - self._seconds,
            end=snapshot.now,
            namespace=namespace,
            pod_prefixes=prefixes,
            gpu_resources=self._gpu_resources,
            with_timeline=True,  # Short buckets give closer times for the pods' lives.
        )
        return self._source.ledger(query, lambda fraction: None)

    def _with_replaced_pods(self, snapshot: Snapshot, job: Job) -> tuple[Job, tuple[ReportWarning, ...]]:
        if not snapshot.metrics.history_seconds:  # `job_periods` reports that there is no history at all.
            return job, ()
        try:
            ledger = self._ledger(snapshot, job.namespace, _pod_prefixes(job))
        except GputopError as error:
            message = f"pods that were replaced or deleted are not counted: {error}"
            return job, (ReportWarning(WarningCode.HISTORY_FAILED, message),)
        past_jobs = [past for past in attribute(ledger.pods, snapshot.state) if past.job and past.job.key == job.key]
        records = [record for past in past_jobs for record in past.pods]
        complete = with_deleted_pods(job, records, snapshot.now - self._seconds, snapshot.now)
        return complete, tuple(self._warnings(ledger, job, snapshot.now))

    def _deleted_job(self, snapshot: Snapshot, selection: Selection, not_found: NotFoundError) -> JobList:
        name = selection.job_name or ""
        try:
            ledger = self._ledger(snapshot, selection.namespace, (name[:_PREFIX_LENGTH],))
        except GputopError as error:
            raise NotFoundError(f"{not_found} Deleted jobs could not be searched: {error}") from error
        matches = [
            past
            for past in attribute(ledger.pods, snapshot.state)
            if past.job is None
            and past.name == name
            and (not selection.kind or not past.kind or _kind_of(past).matches(selection.kind))
        ]
        if not matches:
            if ledger.missing:
                raise GputopError(f"{not_found} It may have run in a part of the period that could not be read.")
            raise not_found
        if len(matches) > 1:
            choices = sorted(f"{_kind_of(past)}/{name} -n {past.namespace}" for past in matches)
            raise UsageError(f'"{name}" fits several deleted jobs: {join_truncated(choices, 10)}')
        job = Job(namespace=matches[0].namespace, name=name, kind=_kind_of(matches[0]), status=Status.DELETED)
        header = Header(
            now=snapshot.now,
            context=snapshot.state.context,
            namespace=selection.namespace,
            source=snapshot.metrics.source,
            warnings=(*snapshot.warnings, *self._warnings(ledger, job, snapshot.now)),
        )
        job = with_deleted_pods(job, matches[0].pods, snapshot.now - self._seconds, snapshot.now)
        return JobList(header=header, jobs=(job,))

    def _warnings(self, ledger: Ledger, job: Job, now: float) -> Iterator[ReportWarning]:
        yield from ledger.warnings
        if ledger.missing:
            length = duration(sum(end - start for start, end in ledger.missing))
            message = f"deleted pods are not counted for {length} of the period, which could not be read."
            yield ReportWarning(WarningCode.HISTORY_FAILED, message)
        covered_from = ledger.covered_from or now
        first_start = min((instance.pod.started_at or now for instance in job.instances), default=now)
        # Earlier pods are likely only if the job is older than the samples, and its present pods are not.
        may_have_run = (job.created_at or 0) < covered_from <= first_start
        if may_have_run and covered_from > now - self._seconds + _COVERAGE_SLACK_SECONDS:
            extent = f"only the last {duration(now - covered_from)}" if ledger.covered_from else "none"
            message = f"Prometheus has {extent} of the period, so pods that were deleted earlier are not counted."
            yield ReportWarning(WarningCode.NO_HISTORY, message, partial=False)


def _pod_prefixes(job: Job) -> tuple[str, ...]:
    """Returns none, which asks for every pod, unless the job's pods are named after it."""
    prefixes = tuple({name[:_PREFIX_LENGTH]: None for _, name in ((job.kind, job.name), *job.wraps)})
    return prefixes if all(instance.pod.name.startswith(prefixes) for instance in job.instances) else ()


def _kind_of(past: PastJob) -> GroupKind:
    known = (adapter.name for adapter in KINDS.values() if adapter.name.kind == past.kind)
    return next(known, GroupKind("", past.kind or "Unknown"))
