"""What each kind's own status says: finished, suspended, or neither."""

from collections.abc import Callable

import msgspec
from msgspec import Struct

from kubectl_gputop.discovery.api_types import Condition, Unstructured, dig, seconds
from kubectl_gputop.model.jobs import Status

_CONDITIONS = {
    "Failed": Status.FAILED,
    "Succeeded": Status.SUCCEEDED,
    "Complete": Status.SUCCEEDED,
    "Completed": Status.SUCCEEDED,
}
_PHASES = {
    **dict.fromkeys(["succeeded", "complete", "completed"], Status.SUCCEEDED),
    **dict.fromkeys(
        ["failed", "error", "aborted", "terminated", "stopped", "submission_failed", "validationfailed"],
        Status.FAILED,
    ),
    **dict.fromkeys(["suspended", "suspending"], Status.SUSPENDED),
}


class State(Struct, frozen=True, gc=False):
    status: Status | None = None
    reason: str | None = None
    changed_at: float | None = None


ReadState = Callable[[Unstructured], State]


def by_conditions(job: Unstructured) -> State:
    conditions = msgspec.convert(dig(job.status, "conditions", default=[]), list[Condition])
    true = {condition.type: condition for condition in conditions if condition.status == "True"}
    for name, status in _CONDITIONS.items():
        if ending := true.get(name):
            reason = ending.message or ending.reason if status is Status.FAILED else None
            return State(status, reason, seconds(ending.last_transition_time))
    changed_at = seconds(max(filter(None, (one.last_transition_time for one in conditions)), default=None))
    asked = dig(job.spec, "suspend", default=dig(job.spec, "runPolicy", "suspend"))
    if asked or (asked is None and "Suspended" in true) or job.metadata.annotations.stopped is not None:
        return State(Status.SUSPENDED, None, changed_at)
    return State(None, true["ReplicaFailure"].message if "ReplicaFailure" in true else None, changed_at)


def by_phase(*paths: str) -> ReadState:
    """For kinds with a phase at one of these dotted paths in their status. The first that is telling wins."""

    def read(job: Unstructured) -> State:
        state = by_conditions(job)
        for path in paths:
            *parents, key = path.split(".")
            holder = dig(job.status, *parents, default={})
            if status := _PHASES.get(str(holder.get(key)).lower()):
                reason = holder.get("message") or holder.get("errorMessage") or holder.get("reason")
                return State(status, None if status is Status.SUCCEEDED else reason, state.changed_at)
        return state

    return read


def argo_workflow(job: Unstructured) -> State:
    # Its `Completed` condition is true for failures too.
    return by_phase("phase")(Unstructured(job.metadata, job.spec, {**(job.status or {}), "conditions": []}))


def ray_job(job: Unstructured) -> State:
    # `jobStatus` is the last attempt's, so it decides only once the deployment has nothing else to say.
    deployment = dig(job.status, "jobDeploymentStatus", default="Running")
    paths = ("jobStatus",) if deployment in ("Running", "Complete") else ()
    return by_phase(*paths, "jobDeploymentStatus")(job)
