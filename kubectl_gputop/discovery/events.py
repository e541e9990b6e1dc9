"""Reads an Event object into the model's Event."""

from datetime import datetime

from kubectl_gputop.discovery.api_types import ApiStruct, ObjectMeta, seconds
from kubectl_gputop.kube.api_discovery import Resource
from kubectl_gputop.model.events import Event
from kubectl_gputop.model.jobs import GroupKind

EVENTS = Resource(GroupKind("", "Event", "events", ("ev",)))


class _Reference(ApiStruct, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""


class _Series(ApiStruct, frozen=True):
    last_observed_time: datetime | None = None


class EventObject(ApiStruct, frozen=True):
    """An Event as the core API sends it."""

    metadata: ObjectMeta
    involved_object: _Reference = _Reference()
    type: str = ""
    reason: str = ""
    message: str = ""
    last_timestamp: datetime | None = None
    event_time: datetime | None = None
    series: _Series | None = None


def read_event(event: EventObject) -> Event:
    subject, repeated_at = event.involved_object, event.series and event.series.last_observed_time
    return Event(
        kind=subject.kind,
        name=subject.name,
        uid=subject.uid,
        is_warning=event.type == "Warning",
        reason=event.reason,
        message=event.message,
        time=seconds(repeated_at or event.last_timestamp or event.event_time or event.metadata.creation_timestamp),
    )
