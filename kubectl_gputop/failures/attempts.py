"""A job's last failed attempt: which pods took part, and the clues in their statuses and in the job's."""

from msgspec import Struct

from kubectl_gputop.failures.clues import Clue
from kubectl_gputop.failures.restarts import frequent_restarts
from kubectl_gputop.failures.signals import exit_signal
from kubectl_gputop.failures.stops import stop_clue
from kubectl_gputop.model.explanations import Cause
from kubectl_gputop.model.jobs import Instance, Job, Status
from kubectl_gputop.model.pods import Pod, Termination
from kubectl_gputop.model.units import HOUR, MINUTE

# The kubelet, too, forgets a crash after ten minutes of running.
_RESTARTING_SECONDS = 10 * MINUTE
# Peers outlive the first failure by their collective timeout, which is half an hour by default in gloo.
_ATTEMPT_SECONDS = HOUR


class Participant(Struct, frozen=True, kw_only=True):
    """A pod of the attempt that failed."""

    instance: Instance
    termination: Termination | None = None
    clues: tuple[Clue, ...] = ()
    log_read: bool = False
    """Whether the end of its log was read. Only then does the lack of a clue mean something."""

    @property
    def name(self) -> str:
        return self.instance.pod.name


class Attempt(Struct, frozen=True, kw_only=True):
    """The pods that ran together when a job last failed, and the interval in which that failure must lie."""

    start: float
    end: float
    participants: tuple[Participant, ...]
    clues: tuple[Clue, ...] = ()
    """Those that come from elsewhere than a pod's status and log."""
    why_no_logs: str = ""


def last_attempt(job: Job, now: float) -> Attempt | None:
    """Return the attempt that failed last, or None if the job has succeeded or nothing in it has failed lately."""
    pods = [instance.pod for instance in job.instances]
    exits = [(termination, pod) for pod in pods if (termination := _termination(pod))]
    times = [termination.finished_at for termination, _ in exits]
    times += [stop.time for pod in pods for stop in pod.stop_reasons]
    restarts = frequent_restarts(job, now)
    if not (restarts or _is_failing(job, max(times, default=0), now)):
        return None
    end = max(times, default=restarts.last_at if restarts else job.finished_at or now)
    began_at = _began_at(*max(exits, key=lambda pair: pair[0].finished_at)) if exits else None
    start = max(end - _ATTEMPT_SECONDS, began_at or job.created_at or 0)
    # The pods that replace a failed attempt took no part in it.
    instances = () if restarts and restarts is job.replacements and not times else job.instances
    return Attempt(
        start=start,
        end=end,
        participants=tuple(_participant(instance, start) for instance in instances if _ran(instance, start, end)),
        clues=tuple(stop_clue(stop) for stop in job.stop_reasons if stop.time >= start or not stop.time),
    )


def _is_failing(job: Job, failed_at: float, now: float) -> bool:
    if job.finished:
        return job.status is Status.FAILED
    return failed_at > now - _RESTARTING_SECONDS or any(instance.pod.backing_off for instance in job.instances)


def _ran(instance: Instance, start: float, end: float) -> bool:
    pod = instance.pod
    return pod.node is not None and (pod.ended_at or end) >= start and (pod.started_at or end) <= end


def _began_at(termination: Termination, pod: Pod) -> float | None:
    """Return when a run began. A first one counts from the pod's creation: a peer may fail while it pulls its image."""
    is_first_run = pod.restarts <= (1 if termination.previous else 0)
    # The API server's clock dates the creation, and may be ahead of the kubelet's.
    created_at = min(filter(None, (pod.created_at, pod.started_at)), default=None)
    return created_at if is_first_run else termination.started_at


def _termination(pod: Pod, start: float = 1) -> Termination | None:
    """Return the pod's last failed run since `start`. A sidecar is killed when its pod ends, so GPUs come first."""
    terminations = [termination for termination in pod.terminations if termination.finished_at >= start]
    last = max((termination.finished_at for termination in terminations), default=0)
    return max(
        (termination for termination in terminations if termination.finished_at > last - _RESTARTING_SECONDS),
        key=lambda termination: (termination.container in pod.gpu_request.containers, termination.finished_at),
        default=None,
    )


def _participant(instance: Instance, start: float) -> Participant:
    pod, termination = instance.pod, _termination(instance.pod, start)
    clues = [stop_clue(stop, pod) for stop in pod.stop_reasons]
    clues += [_exit_clue(termination, pod)] if termination else []
    return Participant(instance=instance, termination=termination, clues=tuple(clues))


def _exit_clue(termination: Termination, pod: Pod) -> Clue:
    cause = Cause.HOST_OOM if termination.reason == "OOMKilled" else None
    details = ", ".join(filter(None, (termination.reason, exit_signal(termination.exit_code))))
    text = f"exited with code {termination.exit_code} ({details})"
    if termination.message:
        cause, text = Cause.ERROR, f"could not start ({termination.reason}): {termination.message}"
    text = f"container {termination.container} {text}"
    return Clue(meaning=cause, source="status", text=text, time=termination.finished_at, pod=pod.name)
