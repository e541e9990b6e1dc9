"""Picks the pods of a job's last failed attempt. Earlier attempts may have failed for other reasons."""

from collections.abc import Mapping

from msgspec import Struct

from kubectl_gputop.model.explanations import Cause
from kubectl_gputop.model.failures import Clue, Participant, PodStatus, Termination
from kubectl_gputop.model.jobs import Instance, Job, Status
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.units import HOUR, MINUTE

# The kubelet, too, forgets a crash after ten minutes of running.
RESTARTING_SECONDS = 10 * MINUTE
# Peers outlive the first failure by their collective timeout, which is half an hour by default in gloo.
_ATTEMPT_SECONDS = HOUR


class Attempt(Struct, frozen=True, kw_only=True):
    """The pods that ran together when the job last failed, and the time in which that failure must lie."""

    start: float
    end: float
    participants: tuple[Participant, ...]


def may_have_failed(job: Job, now: float) -> bool:
    """Tells without a request whether the pods' full statuses are worth fetching."""
    if job.finished:
        return job.status is Status.FAILED
    return any(_may_be_restarting(instance.pod, now - RESTARTING_SECONDS) for instance in job.instances)


def _may_be_restarting(pod: Pod, since: float) -> bool:
    if pod.finished:
        return pod.phase == "Failed" and (pod.ended_at or 0) > since
    return pod.status != "Running" or (pod.restarts > 0 and (pod.running_since or since) >= since)


def last_attempt(job: Job, statuses: Mapping[str, PodStatus], now: float) -> Attempt | None:
    """`statuses` is keyed by pod UID. Returns None for an unfinished job in which nothing has failed lately."""
    pods = [(instance, statuses.get(instance.pod.uid) or PodStatus(uid="")) for instance in job.instances]
    failures = [(ended, instance.pod) for instance, status in pods if (ended := _termination(instance, status))]
    last = max(failures, key=lambda failure: failure[0].finished_at, default=None)
    failure_times = [clue.time for _, status in pods for clue in status.disruptions]
    failure_times += [last[0].finished_at] if last else []
    end = max(failure_times, default=job.finished_at or now)
    is_recent = bool(failure_times) and end > now - RESTARTING_SECONDS
    if not (job.finished or is_recent or any(status.backing_off for _, status in pods)):
        return None
    start = max(end - _ATTEMPT_SECONDS, (_began_at(*last) if last else None) or job.created_at or 0)
    participants = (
        _participant(instance, status, start)
        for instance, status in pods
        if instance.pod.node and (instance.pod.ended_at or end) >= start and (instance.pod.started_at or end) <= end
    )
    return Attempt(start=start, end=end, participants=tuple(participants))


def _began_at(termination: Termination, pod: Pod) -> float | None:
    """A first run counts from the pod's creation, since a peer may fail while this pod still pulls its image."""
    is_first_run = pod.restarts <= (1 if termination.previous else 0)
    # The API server's clock dates the creation, and may be ahead of the kubelet's.
    created_at = min(filter(None, (pod.created_at, pod.started_at)), default=None)
    return created_at if is_first_run else termination.started_at


def _termination(instance: Instance, status: PodStatus, start: float = 0) -> Termination | None:
    """A sidecar is killed when its pod ends, so the containers with GPUs come first."""
    gpu_containers = instance.pod.gpu_request.containers
    terminations = [termination for termination in status.terminations if termination.finished_at >= start]
    last = max((termination.finished_at for termination in terminations), default=0)
    return max(
        (termination for termination in terminations if termination.finished_at > last - RESTARTING_SECONDS),
        key=lambda termination: (termination.container in gpu_containers, termination.finished_at),
        default=None,
    )


def _participant(instance: Instance, status: PodStatus, start: float) -> Participant:
    clues = list(status.disruptions)
    if termination := _termination(instance, status, start):
        exit_clue = Clue(
            meaning=Cause.HOST_OOM if termination.reason == "OOMKilled" else None,
            source="status",
            text=f"container {termination.container} exited with code {termination.exit_code} ({termination.reason})",
            time=termination.finished_at,
            pod=instance.pod.name,
        )
        clues.append(exit_clue)
    return Participant(instance=instance, termination=termination, clues=tuple(clues))
