"""Reads Kueue's Workloads, which mirror jobs and say why they wait."""

from msgspec import Struct

from kubectl_gputop.discovery.api_types import ApiStruct, Condition, ObjectMeta, seconds
from kubectl_gputop.model.pods import StopReason

QUEUE_LABELS = ("kueue.x-k8s.io/queue-name", "kai.scheduler/queue", "volcano.sh/queue-name")
KUEUE_LABEL = QUEUE_LABELS[0]


class _Spec(ApiStruct, frozen=True):
    queue_name: str | None = None
    active: bool = True


class _AdmissionCheck(ApiStruct, frozen=True):
    name: str = ""
    state: str = ""
    message: str = ""


class _Status(ApiStruct, frozen=True):
    conditions: tuple[Condition, ...] = ()
    admission_checks: tuple[_AdmissionCheck, ...] = ()


class QueueObject(ApiStruct, frozen=True):
    """A Kueue Workload as the API server sends it."""

    metadata: ObjectMeta
    spec: _Spec = _Spec()
    status: _Status = _Status()


class QueueEntry(Struct, frozen=True, kw_only=True):
    """A job's entry in a Kueue queue: whether it waits, why, and since when."""

    uid: str
    job_uids: tuple[str, ...]
    queue: str | None
    waiting: bool
    reason: str | None
    since: float | None
    eviction: StopReason | None


def read_queue_entry(workload: QueueObject) -> QueueEntry:
    meta = workload.metadata
    conditions = {condition.type: condition for condition in workload.status.conditions}
    true_conditions = {name for name, condition in conditions.items() if condition.status == "True"}
    quota = conditions.get("QuotaReserved", Condition())
    checks = [check for check in workload.status.admission_checks if check.state != "Ready"]
    if not workload.spec.active:
        reason = "deactivated"
    elif "QuotaReserved" in true_conditions and checks:
        reason = f"admission check {checks[0].name} is {checks[0].state}: {checks[0].message}".rstrip(": ")
    elif quota.status == "False" and (quota.message or quota.reason):
        reason = quota.message or quota.reason or ""
    elif "Evicted" in true_conditions:
        reason = conditions["Evicted"].message or "evicted"
    else:
        reason = "not admitted yet"
    job_uid = (meta.labels or {}).get("kueue.x-k8s.io/job-uid")
    return QueueEntry(
        uid=meta.uid,
        job_uids=tuple(filter(None, [job_uid, *(owner.uid for owner in meta.owner_references)])),
        queue=workload.spec.queue_name,
        waiting=not true_conditions & {"Admitted", "Finished"},
        reason=reason,
        since=seconds(quota.last_transition_time or meta.creation_timestamp),
        eviction=conditions["Evicted"].as_stop_reason(meta) if "Evicted" in true_conditions else None,
    )
