"""Reads what stopped a job from outside, in the words of Kubernetes, Kueue, Volcano or KAI."""

import re
from collections.abc import Iterable, Iterator

from kubectl_gputop.failures.clues import DISRUPTIONS, Clue
from kubectl_gputop.model.events import Event
from kubectl_gputop.model.explanations import Cause
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.pods import EVICTION_CONDITIONS, Pod, StopReason
from kubectl_gputop.model.units import MINUTE

# The first pattern that is found in `REASON: MESSAGE` decides.
_CAUSES = (
    (
        r"^\w*(DeadlineExceeded|MaximumExecutionTimeExceeded)\b|was active longer than specified deadline",
        Cause.DEADLINE,
    ),
    (r"^(Preempted|Preempting|PreemptionByScheduler|\w*EvictedDueToPreempted)\b|^Stopped: Preempted", Cause.PREEMPTED),
    (r"^Evict: .*(?i:preempt|reclaim)", Cause.PREEMPTED),
    (r"^(Evict|Evicted|TaintManagerEviction|\w*EvictedDueTo\w+)\b", Cause.EVICTED),
)
# The grace period lies between the kubelet's verdict and the exit.
_PROBE_SECONDS = 10 * MINUTE
_KILLED = (137, 143)


def _cause_of(words: StopReason | Event) -> Cause | None:
    return next((cause for pattern, cause in _CAUSES if re.search(pattern, str(words))), None)


def stop_clue(stop: StopReason, pod: Pod | None = None) -> Clue:
    cause = _cause_of(stop)
    if cause is None and stop.condition in EVICTION_CONDITIONS:
        # A kubelet that preempts a pod says so only in `status.reason`, which comes last.
        cause = (_cause_of(pod.stop_reasons[-1]) if pod else None) or Cause.EVICTED
    return Clue(meaning=cause, source="status", text=str(stop), time=stop.time, pod=pod.name if pod else None)


def event_clues(job: Job, events: Iterable[Event]) -> Iterator[Clue]:
    """Yield those of the job's Events that tell what stopped it, and its other warnings."""
    pods = {instance.pod.uid: instance.pod for instance in job.instances}
    for event in events:
        time, cause = event.time or 0, _cause_of(event)
        if pod := pods.get(event.subject_uid):
            # An eviction can be announced and then called off.
            cause = cause if pod.phase == "Failed" or pod.terminating else None
            if killed_at := _killed_by_probe(event, pod):
                time, cause = killed_at, Cause.PROBE
        elif job.finished_at and time > job.finished_at + 1:
            cause = None
        if cause or event.is_warning:
            is_certain = event.reason != "Unhealthy" or event.count > 1
            yield Clue(
                meaning=cause, is_certain=is_certain, source="event", text=str(event), time=time, pod=_pod_of(event)
            )


def _pod_of(event: Event) -> str | None:
    if event.subject_kind == "PodGroup" and (named := re.match(r"Pod [^/\s]+/(\S+) ", event.message)):
        return named[1]
    return event.subject_name if event.subject_kind == "Pod" else None


def _killed_by_probe(event: Event, pod: Pod) -> float | None:
    """Return when a probe had the pod's container killed, if this Event says so. A readiness probe kills nothing."""
    time = event.time or 0
    is_verdict = event.reason == "Killing" and re.search(r"failed (liveness|startup) probe", event.message)
    if not (is_verdict or (event.reason == "Unhealthy" and event.message.startswith(("Liveness", "Startup")))):
        return None
    for ending in pod.terminations:
        # An Event that repeats has only the time of its last occurrence, which may be in the next run.
        is_timely = time >= ending.finished_at - _PROBE_SECONDS and (time <= ending.finished_at or event.count > 1)
        if is_timely and ending.reason != "OOMKilled" and (is_verdict or ending.exit_code in _KILLED):
            return min(time, ending.finished_at)
    return time if is_verdict and not pod.terminations else None


def last_disruption(job: Job, events: Iterable[Event]) -> Clue | None:
    """Return the latest preemption or eviction of a job. A status lasts longer than an Event, so it counts first."""
    of_pods = [stop_clue(stop, instance.pod) for instance in job.instances for stop in instance.pod.stop_reasons]
    for clues in (map(stop_clue, job.stop_reasons), [*of_pods, *event_clues(job, events)]):
        if disruptions := [clue for clue in clues if clue.meaning in DISRUPTIONS]:
            return max(disruptions, key=lambda clue: clue.time)
    return None
