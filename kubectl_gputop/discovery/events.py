"""Reads Events, and gives jobs the reasons that only Events tell: a refused pod, or a volume that does not mount."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec.structs import replace

from kubectl_gputop.discovery.api_types import ApiStruct, ObjectMeta, seconds
from kubectl_gputop.kube.api_discovery import Resource
from kubectl_gputop.model.events import Event, latest_refusal
from kubectl_gputop.model.jobs import GroupKind, Instance, Job, Status

EVENTS = Resource(GroupKind("", "Event", "events", ("ev",)))
# The reasons that are left out are the most frequent, and a pod's status tells them too.
WARNING_EVENTS = "type=Warning,reason!=FailedScheduling,reason!=BackOff,reason!=Unhealthy"


class _Reference(ApiStruct, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""


class _EventSeries(ApiStruct, frozen=True):
    last_observed_time: datetime | None = None


class EventObject(ApiStruct, frozen=True):
    metadata: ObjectMeta
    involved_object: _Reference = _Reference()
    type: str = ""
    reason: str = ""
    message: str = ""
    last_timestamp: datetime | None = None
    event_time: datetime | None = None
    series: _EventSeries | None = None


def read_event(event: EventObject) -> Event:
    subject, repeated_at = event.involved_object, event.series and event.series.last_observed_time
    return Event(
        uid=event.metadata.uid,
        namespace=event.metadata.namespace,
        subject_kind=subject.kind,
        subject_name=subject.name,
        subject_uid=subject.uid,
        is_warning=event.type == "Warning",
        reason=event.reason,
        message=event.message,
        time=seconds(repeated_at or event.last_timestamp or event.event_time or event.metadata.creation_timestamp),
    )


def waits_without_reason(job: Job) -> bool:
    return job.uses_gpus and not job.finished and (_lacks_pods(job) or any(map(_is_stuck, job.instances)))


def _lacks_pods(job: Job) -> bool:
    return job.status in (Status.PENDING, Status.PARTIAL) and not (job.queued or job.reason)


def _is_stuck(instance: Instance) -> bool:
    pod = instance.pod
    return pod.phase == "Pending" and pod.node is not None and not pod.reason


def with_event_reasons(jobs: Sequence[Job], events: Iterable[Event]) -> list[Job]:
    warnings: dict[str, list[Event]] = defaultdict(list)
    for event in sorted(events, key=lambda event: event.time or 0):
        if event.is_warning:
            warnings[event.namespace].append(event)
    return [_explained(job, warnings[job.namespace]) if waits_without_reason(job) else job for job in jobs]


def _explained(job: Job, warnings: Sequence[Event]) -> Job:
    newest = {event.subject_name: event for event in warnings if event.subject_kind == "Pod"}
    instances, reasons = [], [job.reason]
    if _lacks_pods(job) and (refusal := latest_refusal(job, warnings)):
        # Controllers begin with `Error creating: pods "NAME" is forbidden: `.
        reasons.append(refusal.message.partition(" is forbidden: ")[2] or refusal.message)
    for instance in job.instances:
        event = newest.get(instance.pod.name)
        if event and _is_stuck(instance) and event.subject_uid in ("", instance.pod.uid):
            instance = replace(instance, pod=replace(instance.pod, reason=str(event)))
            reasons.append(str(event))
        instances.append(instance)
    return replace(job, instances=tuple(instances), reason=next(filter(None, reasons), None))
