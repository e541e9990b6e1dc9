"""Reads Events, and gives jobs the reasons that only Events tell: a refused pod, or a volume that does not mount."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec.structs import replace

from kubectl_gputop.discovery.api_types import ApiStruct, ObjectMeta, seconds
from kubectl_gputop.kube.api_discovery import Resource
from kubectl_gputop.model.events import Event, latest_refusal, refusal_in
from kubectl_gputop.model.jobs import GroupKind, Instance, Job, Restarts, Status
from kubectl_gputop.model.masking import mask_secrets
from kubectl_gputop.model.units import HOUR

EVENTS = Resource(GroupKind("", "Event", "events", ("ev",)))
# The reasons that are left out are the most frequent, and a pod's status tells them too.
WARNING_EVENTS = "type=Warning,reason!=FailedScheduling,reason!=BackOff,reason!=Unhealthy"
GROUP_RESTARTS = "reason=RecreateGroup"


class _Reference(ApiStruct, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""


class _EventSeries(ApiStruct, frozen=True):
    count: int = 1
    last_observed_time: datetime | None = None


class _EventSource(ApiStruct, frozen=True):
    component: str = ""


class EventObject(ApiStruct, frozen=True):
    metadata: ObjectMeta
    involved_object: _Reference = _Reference()
    source: _EventSource = _EventSource()
    reporting_component: str = ""
    count: int = 1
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
        source=event.reporting_component or event.source.component,
        count=event.series.count if event.series else event.count,
        is_warning=event.type == "Warning",
        reason=event.reason,
        message=mask_secrets(event.message),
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
        reasons.append(refusal_in(refusal))
    for instance in job.instances:
        event = newest.get(instance.pod.name)
        if event and _is_stuck(instance) and event.subject_uid in ("", instance.pod.uid):
            instance = replace(instance, pod=replace(instance.pod, reason=str(event)))
            reasons.append(str(event))
        instances.append(instance)
    return replace(job, instances=tuple(instances), reason=next(filter(None, reasons), None))


def may_have_recreated_groups(job: Job, now: float) -> bool:
    """Tell whether a LeaderWorkerSet has new pods. It counts its restarts nowhere but in Events."""
    return job.kind.kind == "LeaderWorkerSet" and any(
        (instance.pod.created_at or 0) > now - HOUR for instance in job.instances
    )


def with_group_restarts(job: Job, events: Iterable[Event]) -> Job:
    restarts = [event for event in events if event.subject_uid == job.uid and event.reason == "RecreateGroup"]
    if not restarts:
        return job
    last_at = max(event.time or 0 for event in restarts)
    return replace(job, replacements=Restarts(sum(event.count for event in restarts), last_at - HOUR, last_at))
