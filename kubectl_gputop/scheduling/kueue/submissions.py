"""Finds the queue of a manifest's workload as Kueue's webhooks do, and the Workloads that Kueue would make of it."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from kubectl_gputop.discovery.api_types import dig
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.queues import KUEUE, KUEUE_LABEL, KUEUE_PRIORITY_LABEL
from kubectl_gputop.model.scheduling import Admission, combine, queued
from kubectl_gputop.scheduling.kueue.admission import KueueModel, QueueRequest
from kubectl_gputop.scheduling.kueue.flavors import TOPOLOGY_ANNOTATIONS
from kubectl_gputop.scheduling.priorities import priority_class_of
from kubectl_gputop.scheduling.submissions import Submission

DEFAULT_QUEUE = "default"
_GROUP, _GROUP_SIZE = f"{KUEUE}/pod-group-name", f"{KUEUE}/pod-group-total-count"
_MIN_PODS = f"{KUEUE}/job-min-parallelism"
_MODELLED_KEYS = {
    *(KUEUE_LABEL, KUEUE_PRIORITY_LABEL, _GROUP, _GROUP_SIZE, _MIN_PODS, *TOPOLOGY_ANNOTATIONS),
    *(f"{KUEUE}/{key}" for key in ("max-exec-time-seconds", "job-completions-equal-parallelism", "managed")),
    *(f"{KUEUE}/{key}" for key in ("pod-group-pod-index", "retriable-in-group", "pod-group-serving", "role-hash")),
}
_JOB = ("batch", "Job")
_MAX_WORKLOADS = 1000


def labels_of(submission: Submission) -> dict[str, str]:
    """Return the object's labels. The API server gives a Job that has none those of its pod template."""
    return submission.own("labels") or (submission.of_pods("labels") if submission.kind == _JOB else {})


def manages_object(submission: Submission, has_default: bool) -> bool:
    """Tell whether Kueue takes the object itself, and so resumes it, as opposed to gating each of its pods."""
    return KUEUE_LABEL in labels_of(submission) or has_default


def queue_of(submission: Submission, has_default: bool) -> str | None:
    fallback = DEFAULT_QUEUE if has_default else submission.of_pods("labels").get(KUEUE_LABEL)
    return labels_of(submission).get(KUEUE_LABEL) or fallback


def with_groups_joined(submissions: Sequence[Submission]) -> list[Submission]:
    """Make one submission of the pods of each pod group."""
    joined: dict[object, Submission] = {}
    for position, submission in enumerate(submissions):
        group = submission.own("labels").get(_GROUP) if submission.kind == ("", "Pod") else None
        key = (submission.namespace, group) if group else position
        if first := joined.get(key):
            pod_sets = (*(first.pod_sets or ()), *(submission.pod_sets or ()))
            submission = replace(first, name=f"pod group {group}", pod_sets=pod_sets)
        joined[key] = submission
    return list(joined.values())


def ask_queue(model: KueueModel, lookups: Lookups, submission: Submission, queue: str, has_default: bool) -> Admission:
    gang, annotations = submission.pod_sets or (), submission.own("annotations")
    size, pods = annotations.get(_GROUP_SIZE, ""), sum(pods.count for pods in gang)
    if _GROUP in submission.own("labels") and not (size.isdecimal() and pods >= int(size)):
        summary = f"Kueue waits for the whole group. Its {_GROUP_SIZE} is {size or 'missing'}, and the file has {pods}."
        return Admission(obstacle=queued(summary, "pods", "-n", submission.namespace or ""), gang=gang)
    priority, verdict = _priority(lookups, submission)
    min_pods = annotations.get(_MIN_PODS, "") if submission.kind == _JOB else ""
    copies = _workload_count(submission, has_default)
    request = QueueRequest(
        namespace=submission.namespace or "",
        queue=queue,
        gang=[replace(pods, count=pods.count // copies) for pods in gang],
        priority=priority,
        min_pods=int(min_pods) if min_pods.isdecimal() else None,
    )
    parts = [verdict, Admission(unchecked=tuple(_unmodelled_keys(submission)))]
    for admitted in range(copies):
        parts.append(model.admit(request))
        if obstacle := parts[-1].obstacle:
            lead = f"Kueue would admit only {admitted} of its {copies} replicas. " if admitted else ""
            parts[-1] = replace(parts[-1], obstacle=replace(obstacle, summary=lead + obstacle.summary))
            return replace(combine(parts), gang=gang)
    return combine(parts)


def _workload_count(submission: Submission, has_default: bool) -> int:
    """Return how many equal Workloads Kueue makes: one for each lone pod, or for each group of a LeaderWorkerSet."""
    counts = [pods.count for pods in submission.pod_sets or ()]
    if submission.kind[1] == "LeaderWorkerSet":
        count = dig(submission.manifest, "spec", "replicas", default=1)
    else:
        is_per_pod = submission.kind[1] == "Deployment" or not manages_object(submission, has_default)
        count = counts[0] if is_per_pod and len(counts) == 1 else 1
    return int(count) if 1 <= int(count) <= _MAX_WORKLOADS else 1


def _priority(lookups: Lookups, submission: Submission) -> tuple[int, Admission]:
    if not (name := labels_of(submission).get(KUEUE_PRIORITY_LABEL)):
        names = (pods.demand.priority_class for pods in submission.pod_sets or ())
        of_pods = priority_class_of(lookups, next(filter(None, names), None))
        return of_pods.value if of_pods else 0, Admission()
    if (classes := lookups.priority_classes(of_kueue=True)) is None:
        return 0, Admission(unchecked=(f"WorkloadPriorityClass {name} could not be read",), may_find_room=True)
    if found := next((priority for priority in classes if priority.name == name), None):
        return found.value, Admission()
    summary = f"WorkloadPriorityClass {name} does not exist, so Kueue would make no Workload for it."
    return 0, Admission(obstacle=queued(summary, f"workloadpriorityclasses.{KUEUE}"))


def _unmodelled_keys(submission: Submission) -> Iterator[str]:
    keys = (
        key for read in (submission.own, submission.of_pods) for part in ("labels", "annotations") for key in read(part)
    )
    return (f"{key} is not modelled" for key in keys if key.startswith(f"{KUEUE}/") and key not in _MODELLED_KEYS)
