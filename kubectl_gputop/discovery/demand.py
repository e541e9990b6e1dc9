"""What each kind's spec asks for: so many pods of this template in this role."""

import copy
import re
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.discovery.wire import Custom, Json, dig
from kubectl_gputop.model.pods import UNKNOWN, Ask

AskOf = Callable[[Json | None], Ask]


class Group(Struct, frozen=True, gc=False):
    role: str
    count: int
    ask: Ask
    counted: bool = True
    """False for a stage that never runs together with a larger one."""
    replica_size: int = 1


Demand = Callable[[Custom, AskOf], Sequence[Group] | None]


def _count(holder: Json | None, key: str, default: int) -> int:
    return max(0, int(dig(holder, key, default=default)))


def _template(resources: Json | None) -> Json:
    return {"spec": {"containers": [{"resources": resources}]}}


def replicas(job: Custom, ask_of: AskOf) -> list[Group]:
    return [Group("", _count(job.spec, "replicas", 1), ask_of(job.spec.get("template")))]


def notebook(job: Custom, ask_of: AskOf) -> list[Group]:
    return [Group("", int(job.metadata.annotations.stopped is None), ask_of(job.spec.get("template")))]


def replica_specs(key: str, default_workers: int = 1) -> Demand:
    def groups(job: Custom, ask_of: AskOf) -> list[Group]:
        return [
            Group(
                role.lower(),
                _count(spec, "replicas", default_workers if role.lower() == "worker" else 1),
                ask_of(dig(spec, "template")),
            )
            for role, spec in dig(job.spec, key, default={}).items()
        ]

    return groups


def mpi_job(job: Custom, ask_of: AskOf) -> Sequence[Group] | None:
    spec = job.spec
    if "mpiReplicaSpecs" in spec:
        return replica_specs("mpiReplicaSpecs", default_workers=0)(job, ask_of)
    if spec.get("gpus") or spec.get("processingUnits"):  # v1alpha1 may give a total instead.
        gpus = spec.get("gpus") or spec["processingUnits"]
        size = min(gpus, spec.get("gpusPerNode") or spec.get("processingUnitsPerNode") or 8)
        resource = spec.get("processingResourceType") or "nvidia.com/gpu"
        return [Group("worker", gpus // size, ask_of(_template({"limits": {resource: size}})))]
    return [Group("worker", _count(spec, "replicas", 1), ask_of(spec.get("template")))]


def _parallel_pods(spec: Json) -> int:
    parallelism = _count(spec, "parallelism", 1)
    return min(parallelism, _count(spec, "completions", parallelism))


def batch_job(job: Custom, ask_of: AskOf) -> list[Group]:
    spec, status = job.spec, job.status or {}
    pods, succeeded = _parallel_pods(spec), _count(status, "succeeded", 0)
    conditions = {one.get("type") for one in status.get("conditions") or () if one.get("status") == "True"}
    if not conditions & {"Complete", "Failed"}:
        if spec.get("completions") is not None:
            spans = [span.split("-") for span in (status.get("failedIndexes") or "").split(",") if span]
            given_up = sum(int(span[-1]) - int(span[0]) + 1 for span in spans)
            pods = max(0, min(pods, spec["completions"] - succeeded - given_up))
        elif succeeded:  # A work queue starts no more pods once one has succeeded.
            pods = _count(status, "active", 0)
    return [Group("", pods, ask_of(spec.get("template")))]


def job_set(job: Custom, ask_of: AskOf) -> list[Group]:
    replicated = job.spec.get("replicatedJobs") or ()
    groups = []
    for entry in replicated:
        spec = dig(entry, "template", "spec", default={})
        size = _parallel_pods(spec)
        pods = _count(entry, "replicas", 1) * size
        groups.append(Group(entry["name"], pods, ask_of(spec.get("template")), replica_size=size))
    peak = _heaviest_stage([group for group in groups if group.ask], _finished_before(replicated))
    return [replace(group, counted=group in peak) for group in groups]


def _finished_before(replicated: Sequence[Json]) -> dict[str, set[str]]:
    """For each replicated job, those that must have completed before it starts."""
    before: dict[str, set[str]] = {}
    for entry in replicated:
        before[entry["name"]] = set()
        for need in entry.get("dependsOn") or ():
            before[entry["name"]] |= before.get(need["name"], set())
            if need.get("status") == "Complete":
                before[entry["name"]].add(need["name"])
    return before


def _heaviest_stage(groups: list[Group], before: dict[str, set[str]]) -> list[Group]:
    if not groups:
        return []
    first, *rest = groups
    alongside = [group for group in rest if first.role not in before[group.role]]
    options = [[first, *_heaviest_stage(alongside, before)]]
    if len(alongside) < len(rest):
        options.append(_heaviest_stage(rest, before))

    def weight(stage: list[Group]) -> float:
        return sum(g.count * (g.ask.amount.gpus + g.ask.amount.shares + len(g.ask.claims)) for g in stage)

    return max(options, key=weight)


def train_job(job: Custom, ask_of: AskOf, runtime: Json | None = None) -> list[Group]:
    """The JobSet that the controller would make. Without the runtime, only the job's overrides are known."""
    trainer = job.spec.get("trainer") or {}
    nodes, override = trainer.get("numNodes"), trainer.get("resourcesPerNode")
    if runtime is None:
        ask = ask_of(_template(override))
        return [Group("node", nodes or 1, ask if ask and nodes else Ask(UNKNOWN))]
    nodes = nodes or dig(runtime, "mlPolicy", "numNodes", default=1)
    mpi = dig(runtime, "mlPolicy", "mpi")
    launcher_works = dig(mpi, "runLauncherAsNode", default=False)
    spec = copy.deepcopy(dig(runtime, "template", "spec", default={}))
    for entry in spec.get("replicatedJobs") or ():
        step = dig(entry, "template", "metadata", "labels", "trainer.kubeflow.org/trainjob-ancestor-step")
        launcher = mpi is not None and entry["name"] == "launcher"
        if (step != "trainer" and entry["name"] != "node") or (launcher and not launcher_works):
            continue
        pods = 1 if launcher else max(nodes - 1, 1) if launcher_works else nodes
        job_spec = entry["template"]["spec"]
        job_spec.update(parallelism=pods, completions=pods)
        for container in dig(job_spec, "template", "spec", "containers", default=()):
            if override and container.get("name") == "node":
                container["resources"] = _merged_resources(container.get("resources") or {}, override)
    return job_set(Custom(spec=spec), ask_of)


def _merged_resources(base: Json, override: Json) -> Json:
    merged: Json = {}
    for source in (base, override):
        merged |= {**(source.get("requests") or {}), **(source.get("limits") or {})}
    return {"limits": merged}


def volcano_job(job: Custom, ask_of: AskOf) -> list[Group]:
    return [
        Group(
            task.get("name") or f"default{position}",
            _count(task, "replicas", 0),
            ask_of(task.get("template")),
        )
        for position, task in enumerate(job.spec.get("tasks") or ())
    ]


def ray_cluster(job: Custom, ask_of: AskOf) -> list[Group]:
    spec = job.spec.get("rayClusterSpec") or job.spec.get("rayClusterConfig") or job.spec
    groups = [Group("head", 1, ask_of(dig(spec, "headGroupSpec", "template")))]
    for group in spec.get("workerGroupSpecs") or ():
        wanted = max(_count(group, "replicas", 0), _count(group, "minReplicas", 0))
        wanted = 0 if group.get("suspend") else min(wanted, _count(group, "maxReplicas", wanted))
        hosts = _count(group, "numOfHosts", 1) or 1
        groups.append(Group(group.get("groupName", "worker"), wanted * hosts, ask_of(group.get("template"))))
    return groups


def leader_worker_set(job: Custom, ask_of: AskOf) -> list[Group]:
    templates, sets = job.spec.get("leaderWorkerTemplate") or {}, _count(job.spec, "replicas", 1)
    worker = templates.get("workerTemplate")
    return [
        Group("leader", sets, ask_of(templates.get("leaderTemplate") or worker)),
        Group("worker", sets * max(0, _count(templates, "size", 1) - 1), ask_of(worker)),
    ]


def spark_application(job: Custom, ask_of: AskOf) -> list[Group]:
    spec = job.spec
    settings = spec.get("sparkConf") or {}

    def ask(role: str) -> Ask:
        vendor, amount = (settings.get(f"spark.{role}.resource.gpu.{key}") for key in ("vendor", "amount"))
        gpu = dig(spec, role, "gpu") or {"name": f"{vendor}/gpu", "quantity": amount or 0}
        return ask_of(_template({"limits": {gpu["name"]: gpu["quantity"]}})) or ask_of(dig(spec, role, "template"))

    executors = dig(spec, "executor", "instances", default=settings.get("spark.executor.instances"))
    if dig(spec, "dynamicAllocation", "enabled") or settings.get("spark.dynamicAllocation.enabled") == "true":
        states = dig(job.status, "executorState", default={}).values()
        floor = max(_count(spec.get("dynamicAllocation"), key, 0) for key in ("initialExecutors", "minExecutors"))
        live = sum(state in ("PENDING", "RUNNING") for state in states)
        executors = live if states else max(floor, int(executors or 0))
    count = 1 if executors is None else int(executors)
    return [Group("driver", 1, ask("driver")), Group("executor", count, ask("executor"))]


def declared_pod_sets(component: Json, ask_of: AskOf) -> list[Group]:
    """An AppWrapper component of a kind that we do not know, by the paths that it declares."""
    groups = []
    for pod_set in component.get("podSets") or ():
        template: Any = component
        for key in re.findall(r"[^.\[\]]+", pod_set["path"]):
            template = template[int(key) if isinstance(template, list) else key]
        groups.append(Group("", _count(pod_set, "replicas", 1), ask_of(template)))
    return groups
