"""`job`: the jobs with their findings, or one job with its instances."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.accounting.attribution import PastJob, attribute
from kubectl_gputop.accounting.deleted_pods import with_deleted_pods
from kubectl_gputop.accounting.periods import JobPeriods, job_periods, with_periods
from kubectl_gputop.analysis.device_sums import summarize
from kubectl_gputop.analysis.samples import SampleIndex
from kubectl_gputop.analysis.selection import Selection, only_instance
from kubectl_gputop.analysis.snapshot import Snapshot, SnapshotRequest
from kubectl_gputop.analysis.view import select
from kubectl_gputop.discovery.kinds import KINDS
from kubectl_gputop.metrics.source import MetricsSource
from kubectl_gputop.model.errors import GputopError, NotFoundError, UsageError
from kubectl_gputop.model.grouping import Grouping
from kubectl_gputop.model.history import History
from kubectl_gputop.model.jobs import GroupKind, Instance, Job, JobKey, RemovedJob, Status, Usage
from kubectl_gputop.model.ledger import Ledger, LedgerQuery
from kubectl_gputop.model.pods import NOTHING, GpuCount, total
from kubectl_gputop.model.results import Header, Result
from kubectl_gputop.model.samples import MetricNeeds
from kubectl_gputop.model.units import MINUTE, duration, join_truncated
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.rules.catalog import RULES
from kubectl_gputop.rules.context import NotApplicableError, RuleContext
from kubectl_gputop.rules.evaluation import Evaluator, evaluate_rules, needs_of, report_findings
from kubectl_gputop.rules.idle import IDLE, judge_idleness
from kubectl_gputop.rules.job_state import recently_failed_jobs


class JobQuery(Struct, frozen=True, kw_only=True):
    """What `job` is asked."""

    selection: Selection = Selection()
    instance: str | None = None
    shown_metrics: MetricNeeds = MetricNeeds()
    """What the output shows beyond duty and memory."""

    def snapshot_request(self) -> SnapshotRequest:
        return SnapshotRequest(selection=self.selection, needs=self.shown_metrics | needs_of(RULES))


class JobTotals(Struct, frozen=True, kw_only=True):
    """Several jobs, added up."""

    requested: GpuCount = NOTHING
    """By the jobs that have not finished."""
    allocated: GpuCount = NOTHING
    usage: Usage = Usage()

    @classmethod
    def of(cls, jobs: Sequence[Job]) -> Self:
        return cls(
            requested=total(job.requested for job in jobs if not job.finished),
            allocated=total(job.allocated for job in jobs),
            usage=summarize(device for job in jobs for device in job.devices()),
        )


class JobList(Result, frozen=True, kw_only=True):
    """The result of `job`. With a name, it has that one job."""

    jobs: tuple[Job, ...] = ()
    totals: JobTotals = JobTotals()
    recently_failed: int = 0
    """How many jobs failed in the last day, and are not listed."""
    departed: tuple[RemovedJob, ...] = ()
    """In a live view, the jobs that have just finished or been deleted."""

    def with_job(self, changed: Job) -> Self:
        return replace(self, jobs=tuple(changed if job.key == changed.key else job for job in self.jobs))


def list_jobs(snapshot: Snapshot, history: History, query: JobQuery, evaluate: Evaluator = evaluate_rules) -> JobList:
    ctx = RuleContext(select(snapshot, query.selection), history)
    report = report_findings(ctx, evaluate(ctx, RULES))
    result = JobList(
        header=report.header,
        jobs=report.jobs,
        totals=JobTotals.of(report.jobs),
        recently_failed=len(recently_failed_jobs(ctx)),
    )
    if query.instance:
        result = result.with_job(only_instance(result.jobs[0], query.instance))
    return result


class Group(Struct, frozen=True, kw_only=True):
    """Some jobs, added up."""

    name: str | None
    """None for those that have no such owner, model or label."""
    jobs: int
    allocated: GpuCount
    requested: GpuCount
    idle_gpus: int | None
    """None if none is known to be idle, and some could not be judged."""


class GroupList(JobList, frozen=True, kw_only=True):
    """The result of `job --by`, with the largest group first."""

    grouping: Grouping = Grouping("namespace")
    groups: tuple[Group, ...] = ()
    idle_gpus: int | None = None


class _Part(NamedTuple):
    """What one job adds to one group. A job on several models has several parts."""

    allocated: GpuCount
    requested: GpuCount
    idle_gpus: int | None


def groups_request(selection: Selection) -> SnapshotRequest:
    return SnapshotRequest(selection=selection, needs=IDLE.needs, with_namespaces=True)


def group_jobs(snapshot: Snapshot, history: History, selection: Selection, grouping: Grouping) -> GroupList:
    view = select(snapshot, selection)
    idle_by_pod = _idle_gpus_by_pod(RuleContext(view, history))
    parts_by_name: dict[str | None, list[_Part]] = defaultdict(list)
    for job in view.jobs:
        for name, part in _parts(snapshot, job, grouping, idle_by_pod.get(job.key)):
            parts_by_name[name].append(part)
    groups = [
        Group(
            name=name,
            jobs=len(parts),
            allocated=total(part.allocated for part in parts),
            requested=total(part.requested for part in parts),
            idle_gpus=_idle_sum(parts),
        )
        for name, parts in parts_by_name.items()
    ]
    groups.sort(key=lambda group: (-group.allocated.gpus, -group.requested.gpus, group.name is None, group.name or ""))
    return GroupList(
        header=view.header,
        jobs=view.jobs,
        totals=JobTotals.of(view.jobs),
        grouping=grouping,
        groups=tuple(groups),
        idle_gpus=_idle_sum([part for parts in parts_by_name.values() for part in parts]),
    )


def _idle_sum(parts: Sequence[_Part]) -> int | None:
    idle_gpus = sum(part.idle_gpus or 0 for part in parts)
    return None if not idle_gpus and any(part.idle_gpus is None for part in parts) else idle_gpus


def _idle_gpus_by_pod(ctx: RuleContext) -> dict[JobKey, dict[str, int]]:
    """A job that could not be judged is left out."""
    try:
        outcomes = judge_idleness(ctx, for_days=False)
    except NotApplicableError:
        return {}
    return {outcome.job.key: outcome.idle_gpus_by_pod for outcome in outcomes if not outcome.is_undecided}


def _parts(
    snapshot: Snapshot, job: Job, grouping: Grouping, idle_by_pod: dict[str, int] | None
) -> Iterator[tuple[str | None, _Part]]:
    def part_of(instances: Sequence[Instance], requested: GpuCount) -> _Part:
        allocated = total(instance.allocated for instance in instances)
        if idle_by_pod is None:
            return _Part(allocated, requested, None if allocated else 0)
        return _Part(allocated, requested, sum(idle_by_pod.get(instance.pod.name, 0) for instance in instances))

    requested = NOTHING if job.finished else job.requested
    if grouping.field != "model":
        yield _group_name(snapshot, job, grouping), part_of(job.instances, requested)
        return
    by_model: dict[str | None, list[Instance]] = defaultdict(list)
    for instance in (instance for instance in job.instances if instance.allocated):
        by_model[snapshot.model_of(instance)].append(instance)
    if len(by_model) < 2:
        yield next(iter(by_model), None), part_of(job.instances, requested)
        return
    # What it still waits for has no model yet, so it counts with the job's first.
    awaited = max(0, requested.gpus - job.allocated.gpus)
    for model, instances in by_model.items():
        held = NOTHING if job.finished else total(instance.allocated for instance in instances)
        yield model, part_of(instances, replace(held, gpus=held.gpus + awaited))
        awaited = 0


def _group_name(snapshot: Snapshot, job: Job, grouping: Grouping) -> str | None:
    if grouping.label:
        return snapshot.label_of(job, grouping.label)
    return job.owner if grouping.field == "owner" else job.namespace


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
