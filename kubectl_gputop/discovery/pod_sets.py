"""Reads from each kind's spec which pods it asks for: how many, in which role and with which GPUs."""

import copy
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from kubectl_gputop.discovery.api_types import Json, Unstructured, dig
from kubectl_gputop.model.pods import UNKNOWN, GpuRequest, PodSet

ReadPodSet = Callable[[str, int, Json | None], PodSet]
"""Makes a pod set from its role, its count and its pod template."""
PodSetsFn = Callable[[Unstructured, ReadPodSet], Sequence[PodSet] | None]


def _count(fields: Json | None, key: str, default: int) -> int:
    return max(0, int(dig(fields, key, default=default)))


def _template(resources: Json | None) -> Json:
    return {"spec": {"containers": [{"resources": resources}]}}


def replicas(job: Unstructured, read: ReadPodSet) -> list[PodSet]:
    return [read("", _count(job.spec, "replicas", 1), job.spec.get("template"))]


def notebook(job: Unstructured, read: ReadPodSet) -> list[PodSet]:
    return [read("", int(job.metadata.annotations.stopped is None), job.spec.get("template"))]


def replica_specs(key: str, default_workers: int = 1) -> PodSetsFn:
    def read_pod_sets(job: Unstructured, read: ReadPodSet) -> list[PodSet]:
        return [
            read(
                role.lower(),
                _count(spec, "replicas", default_workers if role.lower() == "worker" else 1),
                dig(spec, "template"),
            )
            for role, spec in dig(job.spec, key, default={}).items()
        ]

    return read_pod_sets


def mpi_job(job: Unstructured, read: ReadPodSet) -> Sequence[PodSet] | None:
    spec = job.spec
    if "mpiReplicaSpecs" in spec:
        return replica_specs("mpiReplicaSpecs", default_workers=0)(job, read)
    if spec.get("gpus") or spec.get("processingUnits"):  # v1alpha1 may give a total instead.
        gpus = spec.get("gpus") or spec["processingUnits"]
        size = min(gpus, spec.get("gpusPerNode") or spec.get("processingUnitsPerNode") or 8)
        resource = spec.get("processingResourceType") or "nvidia.com/gpu"
        return [read("worker", gpus // size, _template({"limits": {resource: size}}))]
    return [read("worker", _count(spec, "replicas", 1), spec.get("template"))]


def _parallel_pods(spec: Json) -> int:
    parallelism = _count(spec, "parallelism", 1)
    return min(parallelism, _count(spec, "completions", parallelism))


def batch_job(job: Unstructured, read: ReadPodSet) -> list[PodSet]:
    spec, status = job.spec, job.status or {}
    pods, succeeded = _parallel_pods(spec), _count(status, "succeeded", 0)
    conditions = {
        condition.get("type") for condition in status.get("conditions") or () if condition.get("status") == "True"
    }
    if not conditions & {"Complete", "Failed"}:
        if spec.get("completions") is not None:
            ranges = [text.split("-") for text in (status.get("failedIndexes") or "").split(",") if text]
            failed_indexes = sum(int(bounds[-1]) - int(bounds[0]) + 1 for bounds in ranges)
            pods = max(0, min(pods, spec["completions"] - succeeded - failed_indexes))
        elif succeeded:  # A work queue starts no more pods once one has succeeded.
            pods = _count(status, "active", 0)
    return [read("", pods, spec.get("template"))]


def job_set(job: Unstructured, read: ReadPodSet) -> list[PodSet]:
    replicated = job.spec.get("replicatedJobs") or ()
    pod_sets = []
    for entry in replicated:
        spec = dig(entry, "template", "spec", default={})
        size = _parallel_pods(spec)
        pods = _count(entry, "replicas", 1) * size
        pod_sets.append(replace(read(entry["name"], pods, spec.get("template")), replica_size=size))
    peak = _heaviest_stage([pod_set for pod_set in pod_sets if pod_set.gpu_request], _finished_before(replicated))
    return [replace(pod_set, counted=pod_set in peak) for pod_set in pod_sets]


def _finished_before(replicated: Sequence[Json]) -> dict[str, set[str]]:
    """Return, for each replicated job, those that must have completed before it starts."""
    before: dict[str, set[str]] = {}
    for entry in replicated:
        before[entry["name"]] = set()
        for dependency in entry.get("dependsOn") or ():
            before[entry["name"]] |= before.get(dependency["name"], set())
            if dependency.get("status") == "Complete":
                before[entry["name"]].add(dependency["name"])
    return before


def _heaviest_stage(pod_sets: list[PodSet], before: dict[str, set[str]]) -> list[PodSet]:
    if not pod_sets:
        return []
    first, *rest = pod_sets
    alongside = [pod_set for pod_set in rest if first.role not in before[pod_set.role]]
    options = [[first, *_heaviest_stage(alongside, before)]]
    if len(alongside) < len(rest):
        options.append(_heaviest_stage(rest, before))

    def weight(stage: list[PodSet]) -> float:
        return sum(
            pod_set.count
            * (pod_set.gpu_request.amount.gpus + pod_set.gpu_request.amount.shares + len(pod_set.gpu_request.claims))
            for pod_set in stage
        )

    return max(options, key=weight)


def train_job(job: Unstructured, read: ReadPodSet, runtime: Json | None = None) -> list[PodSet]:
    """Read the JobSet that the controller would create. Without the runtime, only the job's overrides are known."""
    trainer = job.spec.get("trainer") or {}
    nodes, override = trainer.get("numNodes"), trainer.get("resourcesPerNode")
    if runtime is None:
        pods = read("node", nodes or 1, _template(override))
        return [pods if pods.gpu_request and nodes else PodSet("node", pods.count, GpuRequest(UNKNOWN))]
    nodes = nodes or dig(runtime, "mlPolicy", "numNodes", default=1)
    mpi = dig(runtime, "mlPolicy", "mpi")
    launcher_is_worker = dig(mpi, "runLauncherAsNode", default=False)
    workers = max(nodes - 1, 1) if launcher_is_worker else nodes
    spec = copy.deepcopy(dig(runtime, "template", "spec", default={}))
    for entry in spec.get("replicatedJobs") or ():
        step = dig(entry, "template", "metadata", "labels", "trainer.kubeflow.org/trainjob-ancestor-step")
        launcher = mpi is not None and entry["name"] == "launcher"
        if (step != "trainer" and entry["name"] != "node") or (launcher and not launcher_is_worker):
            continue
        _override(entry["template"]["spec"], 1 if launcher else workers, override)
    return job_set(Unstructured(spec=spec), read)


def _override(job_spec: Json, pods: int, resources: Json | None) -> None:
    job_spec.update(parallelism=pods, completions=pods)
    for container in dig(job_spec, "template", "spec", "containers", default=()):
        if resources and container.get("name") == "node":
            container["resources"] = _merged_resources(container.get("resources") or {}, resources)


def _merged_resources(base: Json, override: Json) -> Json:
    overridden = {*(override.get("requests") or ()), *(override.get("limits") or ())}
    return {
        key: {name: amount for name, amount in (base.get(key) or {}).items() if name not in overridden}
        | (override.get(key) or {})
        for key in ("requests", "limits")
    }


def volcano_job(job: Unstructured, read: ReadPodSet) -> list[PodSet]:
    return [
        read(
            task.get("name") or f"default{position}",
            _count(task, "replicas", 0),
            task.get("template"),
        )
        for position, task in enumerate(job.spec.get("tasks") or ())
    ]


def ray_cluster(job: Unstructured, read: ReadPodSet) -> list[PodSet]:
    spec = job.spec.get("rayClusterSpec") or job.spec.get("rayClusterConfig") or job.spec
    pod_sets = [read("head", 1, dig(spec, "headGroupSpec", "template"))]
    for group in spec.get("workerGroupSpecs") or ():
        count = max(_count(group, "replicas", 0), _count(group, "minReplicas", 0))
        count = 0 if group.get("suspend") else min(count, _count(group, "maxReplicas", count))
        hosts = _count(group, "numOfHosts", 1) or 1
        pod_sets.append(read(group.get("groupName", "worker"), count * hosts, group.get("template")))
    return pod_sets


def leader_worker_set(job: Unstructured, read: ReadPodSet) -> list[PodSet]:
    templates, group_count = job.spec.get("leaderWorkerTemplate") or {}, _count(job.spec, "replicas", 1)
    worker = templates.get("workerTemplate")
    return [
        read("leader", group_count, templates.get("leaderTemplate") or worker),
        read("worker", group_count * max(0, _count(templates, "size", 1) - 1), worker),
    ]


def spark_application(job: Unstructured, read: ReadPodSet) -> list[PodSet]:
    spec = job.spec
    settings = spec.get("sparkConf") or {}

    def pod_set(role: str, count: int) -> PodSet:
        vendor, amount = (settings.get(f"spark.{role}.resource.gpu.{key}") for key in ("vendor", "amount"))
        gpu = dig(spec, role, "gpu") or {"name": f"{vendor}/gpu", "quantity": amount or 0}
        from_fields = read(role, count, _template({"limits": {gpu["name"]: gpu["quantity"]}}))
        pods = from_fields if from_fields.gpu_request else read(role, count, dig(spec, role, "template"))
        # Spark sets a pod's CPU and memory from its own fields, whatever the template says.
        return replace(pods, demand=pods.demand.as_incomplete())

    executors = dig(spec, "executor", "instances", default=settings.get("spark.executor.instances"))
    if dig(spec, "dynamicAllocation", "enabled") or settings.get("spark.dynamicAllocation.enabled") == "true":
        states = dig(job.status, "executorState", default={}).values()
        minimum = max(_count(spec.get("dynamicAllocation"), key, 0) for key in ("initialExecutors", "minExecutors"))
        live = sum(state in ("PENDING", "RUNNING") for state in states)
        executors = live if states else max(minimum, int(executors or 0))
    count = 1 if executors is None else int(executors)
    return [pod_set("driver", 1), pod_set("executor", count)]


def declared_pod_sets(component: Json, read: ReadPodSet) -> list[PodSet]:
    """Read an AppWrapper component of a kind that we do not know, by the paths that it declares."""
    pod_sets = []
    for declaration in component.get("podSets") or ():
        template: Any = component
        for key in re.findall(r"[^.\[\]]+", declaration["path"]):
            template = template[int(key) if isinstance(template, list) else key]
        pod_sets.append(read("", _count(declaration, "replicas", 1), template))
    return pod_sets


def concurrent(pod_sets: Iterable[PodSet]) -> list[PodSet]:
    """Return the pod sets that must run together for a job's largest stage."""
    return [pod_set for pod_set in pod_sets if pod_set.count and (pod_set.counted or not pod_set.gpu_request)]
