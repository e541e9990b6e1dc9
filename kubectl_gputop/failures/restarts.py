"""Tells whether a job keeps restarting, by its containers' counts or by its controller's."""

from collections.abc import Iterator

from kubectl_gputop.model.jobs import Job, Restarts
from kubectl_gputop.model.units import HOUR

RESTARTING_ID = "job-restarting"
_MIN_RESTARTS = 3
_RECENT_SECONDS = HOUR
# Three restarts in a month are not "in short order", even if the last was just now.
_MAX_MEAN_GAP_SECONDS = 2 * HOUR
_SHORT_RUN_SECONDS = HOUR


def frequent_restarts(job: Job, now: float) -> Restarts | None:
    """Return the job's restarts if it has had several in short order, and the last one lately."""
    if job.finished:
        return None
    recent = (restarts for restarts in _in_short_order(job) if restarts.last_at >= now - _RECENT_SECONDS)
    return max(recent, key=lambda restarts: restarts.count, default=None)


def _in_short_order(job: Job) -> Iterator[Restarts]:
    if job.replacements and _is_frequent(job.replacements):
        yield job.replacements
    for pod in (instance.pod for instance in job.instances if instance.pod.restarts >= _MIN_RESTARTS):
        ending = max(pod.terminations, key=lambda termination: termination.finished_at, default=None)
        if pod.finished or not (last_at := ending.finished_at if ending else pod.running_since):
            continue
        restarts = Restarts(pod.restarts, pod.started_at or last_at, last_at)
        if _is_frequent(restarts) or (ending and last_at - (ending.started_at or 0) <= _SHORT_RUN_SECONDS):
            yield restarts


def _is_frequent(restarts: Restarts) -> bool:
    mean_gap = (restarts.last_at - restarts.since) / max(1, restarts.count)
    return restarts.count >= _MIN_RESTARTS and mean_gap <= _MAX_MEAN_GAP_SECONDS
