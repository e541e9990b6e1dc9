"""Explains pods that have a node, and whose containers have not started."""

from collections.abc import Sequence

from kubectl_gputop.model.events import Event
from kubectl_gputop.model.explanations import Cause, Evidence, Explanation, kubectl
from kubectl_gputop.model.jobs import Instance, Job, Status
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.pods import START_PROBLEMS, Pod
from kubectl_gputop.model.units import pluralize

_EVENT_PROBLEMS = {
    "FailedMount": "a volume cannot be mounted",
    "FailedAttachVolume": "a volume cannot be attached",
    "FailedCreatePodSandBox": "its sandbox or network cannot be set up",
    "FailedPrepareDynamicResources": "its DRA devices cannot be prepared",
}
_REJECTIONS = ("OutOf", "UnexpectedAdmissionError", "NodeAffinity", "TopologyAffinityError", "SMTAlignmentError")


def unstarted_instances(job: Job) -> list[Instance]:
    """Return the instances that have a node, and containers that never ran. The likeliest to be stuck come first."""
    bound = (instance for instance in job.instances if instance.pod.node)
    unstarted = (instance for instance in bound if instance.pod.phase == "Pending" or not instance.pod.has_started)
    return sorted(unstarted, key=lambda instance: (instance.pod.initializing, not instance.pod.reason))


def starting_instances(job: Job) -> list[Instance]:
    """Return the unstarted instances that the job waits for, without those whose init containers have crashed."""
    newest = max((instance.pod.created_at or 0 for instance in job.instances), default=0)

    def is_awaited(pod: Pod) -> bool:
        if pod.finished:  # A rejected pod counts only while it is the newest, and nothing runs in its place.
            return _is_rejected(pod) and job.status is not Status.RUNNING and (pod.created_at or 0) >= newest
        return not (pod.restarts or pod.terminations)

    return [
        instance for instance in unstarted_instances(job) if not instance.pod.terminating and is_awaited(instance.pod)
    ]


def has_crashed(job: Job) -> bool:
    """Tell whether one of the job's containers has run and failed."""
    pods = [instance.pod for instance in job.instances]
    return any(pod.restarts or pod.terminations or pod.phase == "Failed" for pod in pods if not _is_rejected(pod))


def _is_rejected(pod: Pod) -> bool:
    return pod.phase == "Failed" and not pod.has_started and pod.status.startswith(_REJECTIONS)


def _problem(pod: Pod, events: Sequence[Event]) -> str | None:
    if _is_rejected(pod):
        return f"the kubelet rejected it ({pod.status})"
    if (problem := START_PROBLEMS.get(pod.status.removeprefix("Init:"))) or pod.initializing:
        return problem
    # A mount that failed has since succeeded if the kubelet has gone on to the image.
    latest = next((event for event in events if event.reason in (*_EVENT_PROBLEMS, "Pulling", "Pulled")), None)
    return _EVENT_PROBLEMS.get(latest.reason) if latest else None


def explain_startup(lookups: Lookups, job: Job) -> Explanation | None:
    """Explain the starting instances, unless they only replace pods that crashed."""
    if not (instances := starting_instances(job)):
        return None
    events = lookups.events(job.namespace)
    events_by_uid: dict[str, list[Event]] = {}
    for event in events or ():
        events_by_uid.setdefault(event.subject_uid, []).append(event)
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
        Evidence(source="event", text=str(event), pod=pod.name, time=event.time)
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
        next_steps=(kubectl("describe", "pod", "-n", job.namespace, pod.name),),
    )
