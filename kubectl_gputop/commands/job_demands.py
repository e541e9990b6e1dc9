"""Collects the pods for which a job still needs nodes: those that are unscheduled, and those not yet created."""

from msgspec.structs import replace

from kubectl_gputop.collect.lookups import Lookups
from kubectl_gputop.discovery.api_types import Json, dig
from kubectl_gputop.discovery.demands import demand_of, demands_of
from kubectl_gputop.discovery.kinds import KINDS
from kubectl_gputop.discovery.workloads import UNREADABLE
from kubectl_gputop.kube.api_discovery import PODS
from kubectl_gputop.model.jobs import Job, Status
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.scheduling import Demand


def unscheduled_pods(job: Job) -> list[Pod]:
    pods = (instance.pod for instance in job.instances)
    return [pod for pod in pods if pod.node is None and not pod.finished and not pod.terminating]


def unscheduled_demands(lookups: Lookups, job: Job) -> list[Demand] | None:
    """Returns one demand for each pod, or None if they cannot be read."""
    if not (uids := {pod.uid for pod in unscheduled_pods(job)}):
        return []

    def read(manifest: Json) -> Demand | None:
        return demand_of(manifest, 1, is_template=False) if dig(manifest, "metadata", "uid") in uids else None

    demands = lookups.objects(PODS, job.namespace, dict, read, fieldSelector="spec.nodeName=")
    return None if demands is None else [demand for demand in demands if demand]


def owed_demands(lookups: Lookups, job: Job) -> list[Demand] | None:
    """Returns the pods that the spec asks for and that do not exist, or None if the spec cannot be read."""
    if job.status is Status.RUNNING or not job.uid or job.kind == PODS.name:
        return []
    kind, name = job.kind, job.name
    if kind.kind == "TrainJob":  # Its JobSet holds the runtime's templates with the overrides applied.
        kind, name = next((child for child in job.wraps if child[0].kind == "JobSet"), (kind, name))
    adapter = KINDS.get((kind.group, kind.kind))
    if not adapter or not (resource := lookups.resource_of((kind.group, kind.kind))):
        return None
    # Users often may list a kind without being allowed to get it.
    manifests = lookups.objects(resource, job.namespace, dict, dict, fieldSelector=f"metadata.name={name}")
    manifest = next((item for item in manifests or () if dig(item, "metadata", "name") == name), None)
    type_meta = {"apiVersion": f"{kind.group}/{resource.version}", "kind": kind.kind}
    try:
        roles = demands_of(manifest | type_meta, lookups.resources) if manifest else None
    except UNREADABLE:
        return None
    if roles is None:
        return None
    missing = {role: demand.count for role, demand in roles.items()}
    amounts = {role: lookups.resources.request_of_template({"spec": roles[role].spec}).amount for role in roles}
    for instance in job.instances:
        pod = instance.pod
        if pod.phase == "Failed" or (pod.finished and adapter.replaces_pods):
            continue
        alike = (role for role in roles if missing[role] > 0 and amounts[role] == pod.gpu_request.amount)
        only_role = next(iter(roles)) if len(roles) == 1 else None
        if role := instance.role if instance.role in roles else next(alike, only_role):
            missing[role] -= 1
    return [replace(roles[role], count=count) for role, count in missing.items() if count > 0]
