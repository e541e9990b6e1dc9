"""Some causes of a wait are told only in Events: a quota that refuses a pod, or a volume that does not mount."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.discovery.events import EventObject, read_event
from kubectl_gputop.model.events import Event
from kubectl_gputop.model.jobs import Instance, Job, Status

# The reasons that are left out are the most frequent, and a pod's status tells them too.
WARNING_EVENTS = "type=Warning,reason!=FailedScheduling,reason!=BackOff,reason!=Unhealthy"
_REFUSALS = ("FailedCreate", "FailedCreatePod")


class NamespacedEvent(Struct, frozen=True):
    """An Event with its own uid and namespace, as an informer keeps it."""

    uid: str
    namespace: str
    event: Event


def read_namespaced_event(event: EventObject) -> NamespacedEvent:
    return NamespacedEvent(event.metadata.uid, event.metadata.namespace, read_event(event))


def _lacks_pods(job: Job) -> bool:
    return job.status in (Status.PENDING, Status.PARTIAL) and not (job.queued or job.reason)


def _is_stuck(instance: Instance) -> bool:
    pod = instance.pod
    return pod.phase == "Pending" and pod.node is not None and not pod.reason


def waits_without_reason(job: Job) -> bool:
    return job.uses_gpus and not job.finished and (_lacks_pods(job) or any(map(_is_stuck, job.instances)))


def with_event_reasons(jobs: Sequence[Job], events: Iterable[NamespacedEvent]) -> list[Job]:
    newest = {
        (entry.namespace, entry.event.kind, entry.event.name): entry.event
        for entry in sorted(events, key=lambda entry: entry.event.time or 0)
        if entry.event.is_warning and (entry.event.kind == "Pod" or entry.event.reason in _REFUSALS)
    }
    return [_explained(job, newest) if waits_without_reason(job) else job for job in jobs]


def _explained(job: Job, newest: dict[tuple[str, str, str], Event]) -> Job:
    def with_reason(instance: Instance) -> Instance:
        event = newest.get((job.namespace, "Pod", instance.pod.name))
        if not (event and _is_stuck(instance) and event.uid in ("", instance.pod.uid)):
            return instance
        return replace(instance, pod=replace(instance.pod, reason=f"{event.reason}: {event.message}"))

    instances = tuple(map(with_reason, job.instances))
    reasons = [new.pod.reason for old, new in zip(job.instances, instances, strict=True) if new is not old]
    if _lacks_pods(job):
        # A refusal is about a pod's direct owner. One from before the job was created is a namesake's.
        owners = (newest.get((job.namespace, kind.kind, name)) for kind, name in ((job.kind, job.name), *job.wraps))
        reasons[:0] = [
            _refusal(event.message)
            for event in owners
            if event and (event.uid == job.uid or (event.time or 0) >= (job.created_at or 0))
        ]
    return replace(job, instances=instances, reason=job.reason or next(iter(reasons), None))


def _refusal(message: str) -> str:
    """Drops the `Error creating: pods "NAME" is forbidden: ` with which controllers begin."""
    return message.partition(" is forbidden: ")[2] or message
