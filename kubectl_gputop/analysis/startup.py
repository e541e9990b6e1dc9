"""Explains pods that have a node, and whose containers have not started."""

import shlex
from collections.abc import Sequence

from kubectl_gputop.model.events import Event
from kubectl_gputop.model.explanations import Cause, Evidence, Explanation
from kubectl_gputop.model.jobs import Instance, Job, Status
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.units import pluralize

_STATE_PROBLEMS = {
    **dict.fromkeys(["ImagePullBackOff", "ErrImagePull", "ErrImageNeverPull"], "its image cannot be pulled"),
    "InvalidImageName": "its image name is not valid",
    "CreateContainerConfigError": "its configuration is wrong, or names a Secret or ConfigMap that is missing",
    **dict.fromkeys(["CreateContainerError", "RunContainerError"], "the runtime cannot start its container"),
}
_EVENT_PROBLEMS = {
    "FailedMount": "a volume cannot be mounted",
    "FailedAttachVolume": "a volume cannot be attached",
    "FailedCreatePodSandBox": "its sandbox or network cannot be set up",
    "FailedPrepareDynamicResources": "its DRA devices cannot be prepared",
}
_REJECTIONS = ("OutOf", "UnexpectedAdmissionError", "NodeAffinity", "TopologyAffinityError", "SMTAlignmentError")
_CREATING = ("Pending", "ContainerCreating", "PodInitializing")


def _state_problem(pod: Pod) -> str | None:
    return _STATE_PROBLEMS.get(pod.status.removeprefix("Init:"))


def _is_rejected(pod: Pod) -> bool:
    return pod.phase == "Failed" and not pod.has_started and pod.status.startswith(_REJECTIONS)


def _is_creating(pod: Pod) -> bool:
    """While init containers run in good order, the status counts them, as in `Init:0/2`."""
    counts_init_containers = pod.status.removeprefix("Init:")[:1].isdigit()
    return pod.phase == "Pending" and not pod.restarts and (pod.status in _CREATING or counts_init_containers)


def has_crashed(job: Job) -> bool:
    """Whether one of the job's containers has run and failed."""
    pods = [instance.pod for instance in job.instances]
    return any(pod.restarts or (pod.phase == "Failed" and not _is_rejected(pod)) for pod in pods)


def starting_instances(job: Job) -> list[Instance]:
    """A rejected pod counts only while it is the newest, and nothing runs in its place."""
    newest = max((instance.pod.created_at or 0 for instance in job.instances), default=0)
    return [
        instance
        for instance in job.instances
        if (pod := instance.pod).node
        and not pod.terminating
        and (
            _is_rejected(pod) and job.status is not Status.RUNNING and (pod.created_at or 0) >= newest
            if pod.finished
            else _is_creating(pod) or (_state_problem(pod) and not pod.restarts)
        )
    ]


def _problem(pod: Pod, events: Sequence[Event]) -> str | None:
    if _is_rejected(pod):
        return f"the kubelet rejected it ({pod.status})"
    if pod.initializing or _state_problem(pod):
        return _state_problem(pod)
    # A mount that failed has since succeeded if the kubelet has gone on to the image.
    latest = next((event for event in events if event.reason in (*_EVENT_PROBLEMS, "Pulling", "Pulled")), None)
    return _EVENT_PROBLEMS.get(latest.reason) if latest else None


def explain_startup(job: Job, events: Sequence[Event] | None) -> Explanation | None:
    """`events` has the newest first. Returns None if pods are merely being created again after a crash."""
    if not (instances := starting_instances(job)):
        return None
    events_by_uid: dict[str, list[Event]] = {}
    for event in events or ():
        events_by_uid.setdefault(event.uid, []).append(event)
    problems = [(instance, _problem(instance.pod, events_by_uid.get(instance.pod.uid, ()))) for instance in instances]
    instance, problem = next((entry for entry in problems if entry[1]), problems[0])
    pod = instance.pod
    if problem:
        summary = f"Pod {pod.name} cannot start on {pod.node}: {problem}."
    elif has_crashed(job):
        return None
    else:
        unseen = " Its Events could not be read." if events is None else ""
        summary = f"Pod {pod.name} is starting on {pod.node} ({pod.status}).{unseen}"
    if len(instances) > 1:
        summary += f" In all, {pluralize(len(instances), 'pod')} have not started."
    evidence = [Evidence(source="status", text=pod.reason, pod=pod.name)] if pod.reason else []
    evidence += [
        Evidence(source="event", text=f"{event.reason}: {event.message}", pod=pod.name, time=event.time)
        for event in events_by_uid.get(pod.uid, ())
        if event.reason not in ("Scheduled", "FailedScheduling")
    ][:3]
    return Explanation(
        cause=Cause.STARTING,
        summary=summary,
        pod=pod.name,
        node=pod.node,
        rank=instance.rank,
        evidence=tuple(evidence),
        next_steps=(shlex.join(["kubectl", "describe", "pod", "-n", job.namespace, pod.name]),),
    )
