"""Finds out why a job has failed or keeps restarting, and which pod failed first."""

from kubectl_gputop.analysis.snapshot import Snapshot
from kubectl_gputop.collect.lookups import Lookups
from kubectl_gputop.collect.pod_logs import with_logs
from kubectl_gputop.collect.xids import xid_clues
from kubectl_gputop.discovery.terminations import StatusObject, read_failed_conditions, read_pod_status
from kubectl_gputop.failures.attempts import Attempt, last_attempt, may_have_failed
from kubectl_gputop.failures.diagnosis import diagnose
from kubectl_gputop.failures.events import event_clues
from kubectl_gputop.failures.wording import describe
from kubectl_gputop.kube.api_discovery import PODS
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.explanations import Explanation
from kubectl_gputop.model.failures import Clue, PodStatus
from kubectl_gputop.model.history import History
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.threads import spawn


def explain_failure(snapshot: Snapshot, history: History, lookups: Lookups, job: Job) -> Explanation | None:
    """Returns None for a job that has not failed and is not restarting."""
    if not may_have_failed(job, snapshot.now):
        return None
    attempt = last_attempt(job, _pod_statuses(lookups, job), snapshot.now)
    if attempt is None:
        return None
    events = spawn(lookups.events, job.namespace)
    conditions = spawn(_conditions, lookups, job)
    xids = spawn(_xids, snapshot, history, lookups, attempt)
    attempt = with_logs(lookups, attempt)
    existing_pods = {pod.name for pod in snapshot.state.pods if pod.namespace == job.namespace}
    job_clues = [
        *(clue for clue in conditions.result() if clue.time >= attempt.start),
        *event_clues(job, attempt, events.result() or (), existing_pods),
        *xids.result(),
    ]
    return describe(job, attempt, job_clues, diagnose(attempt.participants, job_clues), snapshot.now)


def _pod_statuses(lookups: Lookups, job: Job) -> dict[str, PodStatus]:
    """Lists the pods by what they have in common, since a user may lack the verb `get`."""
    pods = [instance.pod for instance in job.instances]
    if not pods:
        return {}
    if len(pods) == 1:
        filters = {"fieldSelector": f"metadata.name={pods[0].name}"}
    else:
        labels = set.intersection(*(set(pod.labels.items()) for pod in pods))
        filters = {"labelSelector": ",".join(f"{key}={value}" for key, value in sorted(labels))}
    statuses = lookups.objects(PODS, job.namespace, StatusObject, read_pod_status, **filters)
    return {status.uid: status for status in statuses or ()}


def _conditions(lookups: Lookups, job: Job) -> list[Clue]:
    """Reads the conditions of the job itself, and of its Workload if Kueue has queued it."""
    requests = []
    if job.finished and job.uid and job.kind.kind != "Pod":
        requests.append(((job.kind.group, job.kind.kind), {"fieldSelector": f"metadata.name={job.name}"}))
    if job.queue and job.uid:
        requests.append((("kueue.x-k8s.io", "Workload"), {"labelSelector": f"kueue.x-k8s.io/job-uid={job.uid}"}))
    return [
        clue
        for kind, filters in requests
        if (resource := lookups.resource_of(kind))
        for uids, clues in lookups.objects(resource, job.namespace, StatusObject, read_failed_conditions, **filters)
        or ()
        if job.uid in uids
        for clue in clues
    ]


def _xids(snapshot: Snapshot, history: History, lookups: Lookups, attempt: Attempt) -> list[Clue]:
    try:
        return list(xid_clues(snapshot, history, attempt))
    except GputopError as error:
        lookups.warn(ReportWarning(WarningCode.HISTORY_FAILED, f"XIDs at the time of the failure are unknown: {error}"))
        return []
