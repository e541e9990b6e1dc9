"""Turns the starts and ends of a job's pods into a few lines: it started, restarted, failed or succeeded."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kubectl_gputop.accounting.time_intervals import intersect, subtract, union
from kubectl_gputop.failures.suspects import first_failed_node
from kubectl_gputop.failures.wording import describe_statuses
from kubectl_gputop.model.jobs import Job, Status
from kubectl_gputop.model.ledger import Interval, PodRecord
from kubectl_gputop.model.timeline import EventType, TimelineEntry
from kubectl_gputop.model.units import MINUTE, duration, join_truncated, number, pluralize, utc_minute

# A controller replaces a pod within its back-off, so after a longer pause the name is another run's.
_PAUSE_SECONDS = 15 * MINUTE
_SAME_FAILURE_SECONDS = 2 * MINUTE
_SAME_LOOP_SECONDS = 30 * MINUTE
_MIN_IDLE_SECONDS = 30 * MINUTE


class PodRun(NamedTuple):
    """One pod's time on its node, from its object or from the ledger."""

    name: str
    node: str | None
    gpus: float
    start: float
    end: float
    outcome: str | None = None
    reason: str | None = None
    restarts: Sequence[float] = ()


class JobRuns(NamedTuple):
    """The pods of one namespace, kind and name. `job` is None if no such job exists now."""

    namespace: str
    name: str
    job: Job | None
    pods: list[PodRun]
    records: Sequence[PodRecord] = ()

    def entry(self, time: float, event_type: EventType, text: str, pods: Iterable[PodRun]) -> TimelineEntry:
        nodes = frozenset(pod.node for pod in pods if pod.node)
        return TimelineEntry(
            time=time,
            type=event_type,
            text=text,
            namespace=self.namespace,
            job=self.name,
            node=next(iter(nodes)) if len(nodes) == 1 else None,
            job_nodes=nodes,
        )


def job_entries(runs: JobRuns, unseen: Sequence[Interval], period_end: float, now: float) -> Iterator[TimelineEntry]:
    """Yield the job's lines. A pod whose series begin in an `unseen` interval may have started long before."""
    job, groups = runs.job, _runs(runs)
    existing = {instance.pod.name for instance in job.instances} if job else set()
    for pods in groups:
        is_current = job is not None and pods is groups[-1] and max(pod.end for pod in pods) >= job.began_at
        first = pods[0]
        is_exact = is_current and first.name in existing and len(groups[-1]) == len({pod.name for pod in pods})
        if is_exact or not intersect([(first.start, first.start + 1)], unseen):
            yield _started(runs, pods)
        last_start = max(pod.start for pod in pods)
        failed = sorted((pod for pod in pods if pod.outcome == "Failed"), key=lambda pod: pod.end)
        final = [pod for pod in failed if pod.end > last_start or pod.start == last_start]
        yield from _restarted(runs, pods, [pod for pod in failed if pod not in final])
        is_cut_off = any(pod.end >= period_end and not pod.outcome for pod in pods)
        if not is_current and (final or not is_cut_off):
            yield from _ended(runs, pods, final)
    if job and job.finished and job.finished_at:
        yield _finished(runs, job, groups[-1] if groups else [], now)


def _runs(runs: JobRuns) -> list[list[PodRun]]:
    groups: list[list[PodRun]] = []
    began_at, end = runs.job.began_at if runs.job else math.inf, -math.inf
    for pod in sorted(runs.pods, key=lambda pod: pod.start):
        is_first_of_job = end < began_at <= pod.end
        if not groups or is_first_of_job or (pod.end < began_at and pod.start > end + _PAUSE_SECONDS):
            groups.append([])
        groups[-1].append(pod)
        end = max(end, pod.end)
    return groups


def _started(runs: JobRuns, pods: Sequence[PodRun]) -> TimelineEntry:
    first_end = min(pod.end for pod in pods)
    together = [pod for pod in pods if pod.start < first_end] or pods[:1]
    gpus, nodes = sum(pod.gpus for pod in together), {pod.node for pod in together}
    size = f"{pluralize(len(together), 'pod')} with {number(gpus)} GPU{'s' * (gpus != 1)}"
    return runs.entry(
        pods[0].start, EventType.JOB_STARTED, size + (f" on {len(nodes)} nodes" if len(nodes) > 1 else ""), together
    )


def _restarted(runs: JobRuns, pods: Sequence[PodRun], replaced: Sequence[PodRun]) -> Iterator[TimelineEntry]:
    """Yield a line for each series of restarts. Pods that fail together are one restart."""
    restarts = [(pod.end, pod) for pod in replaced] + [(time, pod) for pod in pods for time in pod.restarts]
    for start, end in union((time, time + _SAME_LOOP_SECONDS) for time, _ in restarts):
        in_loop = sorted((entry for entry in restarts if start <= entry[0] < end), key=lambda entry: entry[0])
        times = [time for time, _ in in_loop]
        most_of_one_pod = max(sum(start <= time < end for time in pod.restarts) for _, pod in in_loop)
        count = max(most_of_one_pod, len(union((time, time + _SAME_FAILURE_SECONDS) for time in times)))
        subjects = list({pod.name: pod for _, pod in in_loop}.values())
        how_often = f", {count} times until {utc_minute(times[-1])[-5:]}" if count > 1 else ""
        text = f"{_names(subjects)} restarted{how_often}{_because(subjects)}"
        yield _blaming(
            runs.entry(start, EventType.JOB_RESTARTED, text, pods), subjects[0] if len(subjects) == 1 else None
        )


def _ended(runs: JobRuns, pods: Sequence[PodRun], failed: Sequence[PodRun]) -> Iterator[TimelineEntry]:
    """Yield the end of a deleted run, if its pods show how it ended."""
    if failed:
        first, *others = failed
        is_first = not others or others[0].end - first.end >= _SAME_FAILURE_SECONDS
        text = f"failed after {duration(first.end - pods[0].start)}, in {_names(failed)}{_because(failed)}"
        entry = _blaming(runs.entry(first.end, EventType.JOB_FAILED, text, pods), first if is_first else None)
        yield replace(entry, is_incident=bool(entry.node) and not any(pod.reason for pod in failed))
        return
    end = max((pod.end for pod in pods if pod.outcome == "Succeeded"), default=-math.inf)
    # An operator deletes the workers once their master has succeeded.
    if all(pod.end <= end + _PAUSE_SECONDS for pod in pods):
        yield runs.entry(end, EventType.JOB_SUCCEEDED, f"succeeded after {duration(end - pods[0].start)}", pods)


def _finished(runs: JobRuns, job: Job, pods: Sequence[PodRun], now: float) -> TimelineEntry:
    end = job.finished_at or now
    after = f" after {duration(end - pods[0].start)}" if pods else ""
    if job.status is Status.SUCCEEDED:
        return runs.entry(end, EventType.JOB_SUCCEEDED, f"succeeded{after}", pods)
    (culprit, cause), node = describe_statuses(job, now), first_failed_node(job, now)
    entry = runs.entry(end, EventType.JOB_FAILED, f"failed{after}" + (f": {cause}" if cause else ""), pods)
    node_of_culprit = culprit.pod.node if culprit else entry.node
    return replace(
        entry, pod=culprit.pod.name if culprit else None, node=node or node_of_culprit, is_incident=bool(node)
    )


def _blaming(entry: TimelineEntry, pod: PodRun | None) -> TimelineEntry:
    return replace(entry, pod=pod.name, node=pod.node) if pod else entry


def _names(pods: Sequence[PodRun]) -> str:
    return pods[0].name if len(pods) == 1 else pluralize(len(pods), "pod")


def _because(pods: Iterable[PodRun]) -> str:
    reasons = join_truncated(dict.fromkeys(pod.reason for pod in pods if pod.reason))
    return f" ({reasons})" if reasons else ""


def stall_entries(runs: JobRuns) -> Iterator[TimelineEntry]:
    """Yield the times in which all of a job's GPUs were idle, or those of most of its pods spun."""
    working = [
        gap for record in runs.records for gap in subtract([(record.first_at, record.last_at)], record.idle_intervals)
    ]
    idle = subtract(union(interval for record in runs.records for interval in record.idle_intervals), working)
    for start, end in (interval for interval in idle if interval[1] - interval[0] >= _MIN_IDLE_SECONDS):
        yield runs.entry(start, EventType.JOB_IDLE, f"its GPUs were idle for {duration(end - start)}", runs.pods)
    for start, end in union(spin for record in runs.records for spin in record.spins):
        present = [record for record in runs.records if record.first_at < end and start < record.last_at]
        if 2 * sum(bool(intersect(record.spins, [(start, end)])) for record in present) >= len(present):
            text = f"its GPUs spun for {duration(end - start)}, in a hang or a long checkpoint"
            yield runs.entry(start, EventType.JOB_HUNG, text, runs.pods)
