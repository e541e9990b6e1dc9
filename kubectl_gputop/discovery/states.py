"""Reads from each kind's own status whether it has finished or is suspended."""

from collections.abc import Callable
from datetime import datetime

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.discovery.api_types import Condition, Json, Unstructured, dig, seconds
from kubectl_gputop.model.jobs import Status
from kubectl_gputop.model.masking import first_line
from kubectl_gputop.model.pods import StopReason

_CONDITIONS = {
    "Failed": Status.FAILED,
    "Succeeded": Status.SUCCEEDED,
    "Complete": Status.SUCCEEDED,
    "Completed": Status.SUCCEEDED,
}
_PHASES = {
    **dict.fromkeys(["succeeded", "complete", "completed"], Status.SUCCEEDED),
    **dict.fromkeys(
        ["failed", "error", "terminated", "stopped", "submission_failed", "validationfailed"],
        Status.FAILED,
    ),
    **dict.fromkeys(["suspended", "suspending", "aborted", "aborting"], Status.SUSPENDED),
}


class State(Struct, frozen=True, gc=False):
    """What a workload's own status says. `status` is None unless it has finished or is suspended."""

    status: Status | None = None
    reason: str | None = None
    changed_at: float | None = None
    stop_reason: StopReason | None = None


StateFn = Callable[[Unstructured], State]
RestartsFn = Callable[[Unstructured], int]


def by_conditions(job: Unstructured) -> State:
    conditions = msgspec.convert(dig(job.status, "conditions", default=[]), list[Condition])
    true_conditions = {condition.type: condition for condition in conditions if condition.status == "True"}
    for name, status in _CONDITIONS.items():
        if final := true_conditions.get(name):
            ended_at = seconds(final.last_transition_time)
            if status is Status.SUCCEEDED:
                return State(status, None, ended_at)
            stop = final.as_stop_reason(job.metadata)
            return State(status, stop.message or final.reason, ended_at, stop)
    changed_at = seconds(max(filter(None, (condition.last_transition_time for condition in conditions)), default=None))
    suspend = dig(job.spec, "suspend", default=dig(job.spec, "runPolicy", "suspend"))
    if suspend or (suspend is None and "Suspended" in true_conditions) or job.metadata.annotations.stopped is not None:
        return State(Status.SUSPENDED, None, changed_at)
    return State(None, true_conditions.get("ReplicaFailure", Condition()).message, changed_at)


def by_phase(*paths: str) -> StateFn:
    """Return a reader for kinds with a phase at one of these dotted paths. The first phase that we know wins."""

    def read(job: Unstructured) -> State:
        state = by_conditions(job)
        for path in paths:
            *parents, key = path.split(".")
            fields = dig(job.status, *parents, default={})
            if status := _PHASES.get(str(fields.get(key)).lower()):
                return _in_phase(state, status, fields)
        return state

    return read


def _in_phase(state: State, status: Status, fields: Json) -> State:
    ended_at = msgspec.convert(fields.get("endTime") or fields.get("finishedAt"), datetime | None)
    state = replace(state, status=status, reason=None, changed_at=seconds(ended_at) or state.changed_at)
    if status is Status.SUCCEEDED:
        return state
    reason, message = fields.get("reason") or "", first_line(fields.get("message") or fields.get("errorMessage") or "")
    state = replace(state, reason=message or reason or None)
    if status is not Status.FAILED or not state.reason:
        return state
    stop = StopReason(condition=None, reason=reason, message=message, time=state.changed_at or 0)
    return replace(state, stop_reason=state.stop_reason or stop)


def volcano_job(job: Unstructured) -> State:
    # Volcano suspends a job by aborting it. So may a failure policy, which leaves the failed pods behind.
    state = by_phase("state.phase")(job)
    if state.status is Status.SUSPENDED and dig(job.status, "failed"):
        return State(Status.FAILED, state.reason or "aborted after a pod failed", state.changed_at)
    return state


def argo_workflow(job: Unstructured) -> State:
    # Its `Completed` condition is true for failures too.
    return by_phase("phase")(Unstructured(job.metadata, job.spec, {**(job.status or {}), "conditions": []}))


def ray_job(job: Unstructured) -> State:
    # `jobStatus` is the last attempt's, so it decides only once the deployment has nothing else to say.
    deployment = dig(job.status, "jobDeploymentStatus", default="Running")
    paths = ("jobStatus",) if deployment in ("Running", "Complete") else ()
    return by_phase(*paths, "jobDeploymentStatus")(job)


def counter(key: str) -> RestartsFn:
    return lambda job: int(dig(job.status, key, default=0))


def batch_job_restarts(job: Unstructured) -> int:
    """Count how often all pods have failed. In a Job that works through a list, failures are no restarts."""
    parallelism = dig(job.spec, "parallelism", default=1) or 1
    completions = dig(job.spec, "completions", default=parallelism) or 1
    return 0 if completions > parallelism else int(dig(job.status, "failed", default=0) // completions)
