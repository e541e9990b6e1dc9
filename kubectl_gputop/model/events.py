"""Kubernetes Events."""

import math
from collections.abc import Container, Iterable

from msgspec import Struct

from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.pod_names import is_named_after

_REFUSALS = ("FailedCreate", "FailedCreatePod", "FailedToCreateWorkerPod", "FailedToCreateHeadPod")


class Event(Struct, frozen=True, kw_only=True, gc=False):
    """What a controller or a kubelet has said about an object, its subject. The API server keeps it for an hour."""

    uid: str
    namespace: str
    subject_kind: str
    subject_name: str
    subject_uid: str
    source: str = ""
    """The component that wrote it, such as `kubelet`."""
    count: int = 1
    is_warning: bool
    reason: str
    message: str
    time: float | None
    """When it last happened."""

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"


def events_of(job: Job, events: Iterable[Event], existing_pods: Container[str]) -> list[Event]:
    """Return the Events about a job and its parts. `existing_pods` names all pods of the namespace.

    Events are all that is left of a deleted pod, and only its name ties them to the job.
    """
    uids = {job.uid, job.queue_entry and job.queue_entry.uid, *(instance.pod.uid for instance in job.instances)}
    wrapped = {(kind.kind, name) for kind, name in job.wraps}

    def is_about_a_part(event: Event) -> bool:
        name = event.subject_name
        if event.subject_kind == "Pod":
            return name not in existing_pods and is_named_after(name, job.name)
        if event.subject_kind == "PodGroup":  # Volcano and KAI put the owner's uid at the end of its name.
            return bool(job.uid and job.uid in name) or name == job.name
        return (event.subject_kind, name) in wrapped

    # An Event from before the job is for another of its name.
    return [
        event
        for event in events
        if event.subject_uid in uids or (is_about_a_part(event) and (event.time or 0) >= (job.created_at or 0))
    ]


def latest_refusal(job: Job, events: Iterable[Event]) -> Event | None:
    """Return the newest Event of the job's namespace that says that one of its pods could not be created.

    A refused pod never exists, so this Event on its controller is its only trace.
    """
    # A refusal from before the newest pod has been overcome.
    since = max((instance.pod.created_at or 0 for instance in job.instances), default=0)
    refusals = [event for event in events if event.reason in _REFUSALS and (event.time or math.inf) >= since]
    return max(events_of(job, refusals, ()), key=lambda event: event.time or 0, default=None)


def refusal_in(event: Event) -> str:
    """Return the API server's words. Controllers begin with `Error creating: pods "NAME" is forbidden: `."""
    return event.message.partition(" is forbidden: ")[2] or event.message
