"""Finds a job's pods in the ledger. Those that Kubernetes has forgotten become instances with the status `Deleted`."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from kubectl_gputop.accounting.attribution import PastJob, attribute
from kubectl_gputop.accounting.periods import InstanceKey, JobPeriods, instance_key, is_deleted, job_periods
from kubectl_gputop.accounting.time_intervals import total_seconds
from kubectl_gputop.analysis.selection import Selection, only_instance
from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.discovery.kinds import KINDS
from kubectl_gputop.model.errors import GputopError, NotFoundError, UsageError
from kubectl_gputop.model.jobs import GroupKind, Instance, Job, Status
from kubectl_gputop.model.ledger import COVERAGE_SLACK_SECONDS, ExistingPod, Ledger, LedgerQuery, PastSource, PodRecord
from kubectl_gputop.model.pod_names import pod_prefix
from kubectl_gputop.model.pods import UNKNOWN, Pod
from kubectl_gputop.model.units import duration, join_truncated
from kubectl_gputop.model.warnings import ReportWarning, WarningCode


class RecordedJob(NamedTuple):
    """A job with its deleted pods, and the ledger's record of each instance. Without a ledger, `records` is None."""

    job: Job
    records: dict[InstanceKey, PodRecord] | None = None
    warnings: tuple[ReportWarning, ...] = ()

    def narrowed(self, instance: str | None) -> "RecordedJob":
        return self._replace(job=only_instance(self.job, instance)) if instance else self


class JobLedger(NamedTuple):
    """Looks up jobs in the `seconds` before a snapshot."""

    source: PastSource
    snapshot: Snapshot
    seconds: float
    gpu_resources: tuple[str, ...]

    def periods(self, recorded: RecordedJob) -> JobPeriods:
        periods = job_periods(self.snapshot, self.source, recorded.job, self.seconds, recorded.records)
        return periods._replace(deleted=tuple(filter(is_deleted, recorded.job.instances)), warnings=recorded.warnings)

    def of_job(self, job: Job) -> RecordedJob:
        if not self.snapshot.metrics.history_seconds:  # `job_periods` reports that there is no history at all.
            return RecordedJob(job)
        try:
            ledger = self._read(job.namespace, _pod_prefixes(job), job.instances)
        except GputopError as error:
            message = f"pods that were replaced or deleted are not counted: {error}"
            return RecordedJob(job, warnings=(ReportWarning(WarningCode.HISTORY_FAILED, message),))
        matches = [past for past in attribute(ledger.pods, self.snapshot.state) if past.job and past.job.key == job.key]
        return self._recorded(job, [record for past in matches for record in past.pods], ledger)

    def of_deleted_job(self, selection: Selection, not_found: NotFoundError) -> RecordedJob:
        name = selection.job_name or ""
        try:
            ledger = self._read(selection.namespace, (pod_prefix(name),))
        except GputopError as error:
            raise NotFoundError(f"{not_found} Deleted jobs could not be searched: {error}") from error
        matches = [past for past in attribute(ledger.pods, self.snapshot.state) if _is_deleted_match(past, selection)]
        if not matches:
            if ledger.missing:
                raise GputopError(f"{not_found} It may have run in a part of the period that could not be read.")
            raise not_found
        if len(matches) > 1:
            choices = sorted(f"{_kind_of(past)}/{name} -n {past.namespace}" for past in matches)
            raise UsageError(f'"{name}" fits several deleted jobs: {join_truncated(choices, 10)}')
        job = Job(namespace=matches[0].namespace, name=name, kind=_kind_of(matches[0]), status=Status.DELETED)
        return self._recorded(job, matches[0].pods, ledger)

    def _read(self, namespace: str | None, prefixes: tuple[str, ...], instances: Iterable[Instance] = ()) -> Ledger:
        offset = self.snapshot.metrics.clock_offset_seconds  # The ledger's times are by the source's clock.
        query = LedgerQuery(
            start=self.snapshot.now + offset - self.seconds,
            end=self.snapshot.now + offset,
            namespace=namespace,
            pod_prefixes=prefixes,
            existing_pods={instance.pod.key: _existing_pod(instance, offset) for instance in instances},
            gpu_resources=self.gpu_resources,
            cluster=lambda: self.snapshot.state,
            with_timeline=True,  # Short buckets give closer times for the pods' starts and ends.
        )
        return self.source.ledger(query, lambda fraction: None)

    def _recorded(self, job: Job, records: Iterable[PodRecord], ledger: Ledger) -> RecordedJob:
        """Add the deleted pods after those that exist, the latest first."""
        existing = set(map(instance_key, job.instances))
        by_key = {(record.name, record.uid or "deleted"): record for record in records}
        deleted = sorted((key for key in by_key if key not in existing), key=lambda key: -by_key[key].first_at)
        # Where the ledger has holes or mixes clusters, the plots know better what an existing pod did.
        if ledger.missing or any(warning.code is WarningCode.SEVERAL_CLUSTERS for warning in ledger.warnings):
            by_key = {key: by_key[key] for key in deleted}
        offset = self.snapshot.metrics.clock_offset_seconds
        instances = (*job.instances, *(_deleted_instance(by_key[key], key[1], offset) for key in deleted))
        return RecordedJob(replace(job, instances=instances), by_key, tuple(self._warnings(ledger, job)))

    def _warnings(self, ledger: Ledger, job: Job) -> Iterator[ReportWarning]:
        yield from ledger.warnings
        if ledger.missing:
            length = duration(total_seconds(ledger.missing))
            message = f"deleted pods are not counted for {length} of the period, which could not be read."
            yield ReportWarning(WarningCode.HISTORY_FAILED, message)
        now = self.snapshot.now
        covered_from = ledger.covered_from or now
        first_start = min((instance.pod.started_at or now for instance in job.instances), default=now)
        # Earlier pods are likely only if the job is older than the samples, and its present pods are not.
        may_have_run = (job.created_at or 0) < covered_from <= first_start
        if may_have_run and covered_from > now - self.seconds + COVERAGE_SLACK_SECONDS:
            extent = f"only the last {duration(now - covered_from)}" if ledger.covered_from else "none"
            message = f"Prometheus has {extent} of the period, so pods that were deleted earlier are not counted."
            yield ReportWarning(WarningCode.NO_HISTORY, message, partial=False)


def _existing_pod(instance: Instance, clock_offset: float) -> ExistingPod:
    pod = instance.pod
    return ExistingPod(
        uid=pod.uid,
        node=pod.node,
        start=(pod.started_at or math.inf) + clock_offset,
        end=(pod.ended_at or math.inf) + clock_offset,
        gpus=instance.requested.gpus,
        shares=instance.requested.shares,
        has_controller=pod.owner is not None,
    )


def _deleted_instance(record: PodRecord, uid: str, clock_offset: float) -> Instance:
    pod = Pod(
        namespace=record.namespace,
        name=record.name,
        uid=uid,
        node=record.node,
        phase="Unknown",
        status=Status.DELETED.value,
        started_at=record.first_at - clock_offset,
        ended_at=max(record.last_at, record.first_at + 1) - clock_offset,
    )
    return Instance(pod=pod, requested=UNKNOWN)


def _pod_prefixes(job: Job) -> tuple[str, ...]:
    """Return the prefixes of the job's pods, or none, which asks for every pod, if they are not named after it."""
    prefixes = tuple({pod_prefix(name): None for _, name in ((job.kind, job.name), *job.wraps)})
    return prefixes if all(instance.pod.name.startswith(prefixes) for instance in job.instances) else ()


def _is_deleted_match(past: PastJob, selection: Selection) -> bool:
    is_of_kind = not selection.kind or not past.kind or _kind_of(past).matches(selection.kind)
    return past.job is None and past.name == selection.job_name and is_of_kind


def _kind_of(past: PastJob) -> GroupKind:
    known = (adapter.name for adapter in KINDS.values() if adapter.name.kind == past.kind)
    return next(known, GroupKind("", past.kind or "Unknown"))
