"""Reads from each kind's own status whether it has finished or is suspended."""

from collections.abc import Callable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.discovery.api_types import Condition, Unstructured, dig, seconds
from kubectl_gputop.model.jobs import Status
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


def by_conditions(job: Unstructured) -> State:
    conditions = msgspec.convert(dig(job.status, "conditions", default=[]), list[Condition])
    true_conditions = {condition.type: condition for condition in conditions if condition.status == "True"}
    for name, status in _CONDITIONS.items():
        if final := true_conditions.get(name):
            ended_at = seconds(final.last_transition_time)
            if status is Status.SUCCEEDED:
                return State(status, None, ended_at)
            return State(status, final.message or final.reason, ended_at, final.as_stop_reason(job.metadata))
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
                reason = fields.get("message") or fields.get("errorMessage") or fields.get("reason")
                return replace(state, status=status, reason=None if status is Status.SUCCEEDED else reason)
        return state

    return read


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
