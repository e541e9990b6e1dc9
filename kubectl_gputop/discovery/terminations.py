"""Reads from the statuses of pods and workloads how they failed."""

from collections.abc import Iterator
from datetime import datetime

from kubectl_gputop.discovery.api_types import ApiStruct, Condition, ObjectMeta, seconds
from kubectl_gputop.model.explanations import Cause
from kubectl_gputop.model.failures import Clue, PodStatus, Termination

_POD_CAUSES = {
    "Evicted": Cause.EVICTED,
    "Preempting": Cause.PREEMPTED,
    "DeadlineExceeded": Cause.DEADLINE,
}


class _Detail(ApiStruct, frozen=True):
    reason: str = ""
    exit_code: int = 0
    started_at: datetime | None = None
    finished_at: datetime | None = None


class _State(ApiStruct, frozen=True):
    waiting: _Detail | None = None
    terminated: _Detail | None = None


class _ContainerStatus(ApiStruct, frozen=True):
    name: str = ""
    state: _State = _State()
    last_state: _State = _State()


class _Status(ApiStruct, frozen=True):
    phase: str = ""
    reason: str = ""
    message: str = ""
    conditions: tuple[Condition, ...] | None = None
    container_statuses: tuple[_ContainerStatus, ...] = ()
    init_container_statuses: tuple[_ContainerStatus, ...] = ()


class StatusObject(ApiStruct, frozen=True):
    """A pod or a workload as the API server sends it, without its spec."""

    metadata: ObjectMeta
    status: _Status = _Status()


def read_pod_status(pod: StatusObject) -> PodStatus:
    containers = (*pod.status.init_container_statuses, *pod.status.container_statuses)
    terminations = tuple(filter(None, map(_termination, containers)))
    waiting = filter(None, (container.state.waiting for container in containers))
    return PodStatus(
        uid=pod.metadata.uid,
        terminations=terminations,
        disruptions=tuple(_disruptions(pod, terminations)),
        backing_off=any(state.reason == "CrashLoopBackOff" for state in waiting),
    )


def _termination(container: _ContainerStatus) -> Termination | None:
    ended = container.state.terminated or container.last_state.terminated
    if ended is None or not (ended.exit_code or ended.reason == "OOMKilled"):
        return None
    if not (finished_at := seconds(ended.finished_at)):
        return None
    return Termination(
        container=container.name,
        reason=ended.reason or "Error",
        exit_code=ended.exit_code,
        started_at=seconds(ended.started_at),
        finished_at=finished_at,
        previous=container.state.terminated is None,
    )


def _disruptions(pod: StatusObject, terminations: tuple[Termination, ...]) -> Iterator[Clue]:
    status, name = pod.status, pod.metadata.name
    if status.phase != "Failed" and not pod.metadata.deletion_timestamp:
        return  # DisruptionTarget can be set without a deletion following.
    conditions = status.conditions or ()
    for condition in conditions:
        if condition.type == "DisruptionTarget" and condition.status == "True":
            is_preempted = condition.reason == "PreemptionByScheduler" or status.reason == "Preempting"
            yield _condition_clue(pod, condition, Cause.PREEMPTED if is_preempted else Cause.EVICTED, name)
    if status.reason:
        changes = filter(None, (seconds(condition.last_transition_time) for condition in conditions))
        time = min((termination.finished_at for termination in terminations), default=max(changes, default=None))
        yield Clue(
            meaning=_POD_CAUSES.get(status.reason),
            source="status",
            text=f"{status.reason}: {status.message}".rstrip(": "),
            time=time or seconds(pod.metadata.creation_timestamp) or 0,
            pod=name,
        )


def read_failed_conditions(workload: StatusObject) -> tuple[set[str], list[Clue]]:
    """Returns the UIDs of a job or Kueue Workload and of its owners, and the conditions that say why it stopped."""
    clues = []
    for condition in workload.status.conditions or ():
        if condition.status != "True" or condition.type not in ("Failed", "Evicted"):
            continue
        if condition.type == "Evicted":
            cause: Cause | None = Cause.PREEMPTED if condition.reason == "Preempted" else Cause.EVICTED
        else:
            cause = Cause.DEADLINE if condition.reason == "DeadlineExceeded" else None
        clues.append(_condition_clue(workload, condition, cause, None))
    return {workload.metadata.uid, *(owner.uid for owner in workload.metadata.owner_references)}, clues


def _condition_clue(subject: StatusObject, condition: Condition, cause: Cause | None, pod: str | None) -> Clue:
    return Clue(
        meaning=cause,
        source="status",
        text=": ".join(filter(None, (condition.reason or condition.type, condition.message))),
        time=seconds(condition.last_transition_time or subject.metadata.creation_timestamp) or 0,
        pod=pod,
    )
