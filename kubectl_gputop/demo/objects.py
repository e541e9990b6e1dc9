"""Builds Kubernetes objects as their controllers and kubelets would leave them, for the demo and the tests."""

import time
import uuid
from typing import Any

from kubectl_gputop.discovery.api_types import Json

GPU = "nvidia.com/gpu"


def stamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def plural(kind: str) -> str:
    name = kind.lower()
    return f"{name[:-1]}ies" if name.endswith("y") else f"{name}es" if name.endswith("s") else f"{name}s"


def make(
    api_version: str,
    kind: str,
    path: str,
    created: float,
    owner: Json | None = None,
    labels: dict[str, str] | None = None,
    annotations: dict[str, str] | None = None,
    **body: Any,
) -> Json:
    """Build an object. `path` is `NAMESPACE/NAME`, or a bare name for a kind without namespaces."""
    namespace, _, name = path.rpartition("/")
    meta: Json = {
        "name": name,
        "uid": str(uuid.uuid5(uuid.NAMESPACE_URL, f"{api_version}/{kind}/{path}")),
        "creationTimestamp": stamp(created),
        "labels": labels or {},
        "annotations": annotations or {},
        **({"namespace": namespace} if namespace else {}),
    }
    if owner:
        identity = {key: owner["metadata"][key] for key in ("name", "uid")}
        meta["ownerReferences"] = [
            {"apiVersion": owner["apiVersion"], "kind": owner["kind"], **identity, "controller": True}
        ]
    return {"apiVersion": api_version, "kind": kind, "metadata": meta, **body}


def condition(name: str, at: float, status: str = "True", **more: str) -> Json:
    return {"type": name, "status": status, "lastTransitionTime": stamp(at), **more}


def template(gpus: int | Json, labels: dict[str, str] | None = None, **spec: Any) -> Json:
    limits = gpus if isinstance(gpus, dict) else {GPU: str(gpus)} if gpus else {}
    container = {"name": "main", "image": "trainer", "resources": {"limits": limits}}
    return {"metadata": {"labels": labels or {}}, "spec": {"containers": [container], **spec}}


def pod(path: str, gpus: int | Json, node: str | None, started: float, unschedulable: str = "", **meta: Any) -> Json:
    spec = template(gpus)["spec"]
    if node is None:
        waiting = condition("PodScheduled", started, "False", reason="Unschedulable", message=unschedulable)
        return make("v1", "Pod", path, started, **meta, spec=spec, status={"phase": "Pending", "conditions": [waiting]})
    container = {"name": "main", "image": "trainer", "imageID": "", "ready": True, "restartCount": 0}
    status = {
        "phase": "Running",
        "startTime": stamp(started),
        "hostIP": node_address(node),
        "conditions": [condition("PodScheduled", started), condition("Ready", started)],
        "containerStatuses": [{**container, "state": {"running": {"startedAt": stamp(started)}}}],
    }
    return make("v1", "Pod", path, started, **meta, spec={**spec, "nodeName": node}, status=status)


def finish(running: Json, at: float, exit_code: int = 0) -> Json:
    termination = {"exitCode": exit_code, "reason": "Error" if exit_code else "Completed", "finishedAt": stamp(at)}
    containers = [
        {**container, "ready": False, "state": {"terminated": termination}}
        for container in running["status"]["containerStatuses"]
    ]
    status = {
        "phase": "Failed" if exit_code else "Succeeded",
        "containerStatuses": containers,
        "conditions": [],
    }
    return {**running, "status": running["status"] | status}


def warning_event(subject: Json, reason: str, message: str, at: float) -> Json:
    meta = subject["metadata"]
    reference = {"kind": subject["kind"], **{key: meta[key] for key in ("namespace", "name", "uid")}}
    path = f"{meta['namespace']}/{meta['name']}.{reason.lower()}"
    details: Json = {"type": "Warning", "reason": reason, "message": message, "lastTimestamp": stamp(at)}
    return make("v1", "Event", path, at, involvedObject=reference, **details)


def node_address(name: str) -> str:
    return f"192.0.2.{100 + sum(name.encode()) % 150}"


def node(name: str, gpus: int | Json, joined: float, model: str = "NVIDIA-H100-80GB-HBM3", **spec: Any) -> Json:
    capacity = {
        "cpu": "96",
        "memory": "1Ti",
        "pods": "110",
        **(gpus if isinstance(gpus, dict) else {GPU: str(gpus)}),
    }
    status = {
        "capacity": capacity,
        "allocatable": dict(capacity),
        "conditions": [condition("Ready", joined)],
        "addresses": [{"type": "InternalIP", "address": node_address(name)}],
    }
    labels = {"kubernetes.io/hostname": name, **({"nvidia.com/gpu.product": model} if gpus else {})}
    return make("v1", "Node", name, joined, labels=labels, spec=spec, status=status)


def pytorch_job(
    path: str, gpus: int, nodes: list[str | None], started: float, why: str = "", **meta: Any
) -> list[Json]:
    """Return the job, then its master and workers, one for each of the nodes."""
    roles = {"Master": 1, "Worker": len(nodes) - 1}
    spec = {
        "nprocPerNode": str(gpus),
        "pytorchReplicaSpecs": {role: {"replicas": count, "template": template(gpus)} for role, count in roles.items()},
    }
    status = {"conditions": [condition("Running", started)]}
    job = make("kubeflow.org/v1", "PyTorchJob", path, started, **meta, spec=spec, status=status)
    members = [(role.lower(), index) for role, count in roles.items() for index in range(count)]
    pods = (
        pod(f"{path}-{role}-{index}", gpus, node_name, started, why, owner=job, labels=replica_labels(role, index))
        for (role, index), node_name in zip(members, nodes, strict=True)
    )
    return [job, *pods]


def replica_labels(role: str, index: int) -> dict[str, str]:
    return {"training.kubeflow.org/replica-type": role, "training.kubeflow.org/replica-index": str(index)}


def batch_job(path: str, gpus: int | Json, created: float, spec: Json | None = None, **meta: Any) -> Json:
    body = {"template": template(gpus, restartPolicy="Never"), **(spec or {})}
    return make("batch/v1", "Job", path, created, **meta, spec=body)


def app(kind: str, path: str, gpus: int | Json, replicas: int, created: float, **meta: Any) -> Json:
    """Build a Deployment, ReplicaSet or StatefulSet."""
    labels = {"app": path.rpartition("/")[2]}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template(gpus, labels)}
    return make("apps/v1", kind, path, created, **meta, spec=spec)


def deployment(
    path: str, gpus: int | Json, nodes: list[str | None], started: float, revision: str = "7d9c5"
) -> list[Json]:
    top = app("Deployment", path, gpus, len(nodes), started)
    replicas = app("ReplicaSet", f"{path}-{revision}", gpus, len(nodes), started, owner=top)
    labels = {"pod-template-hash": revision}
    pods = (
        pod(f"{path}-{revision}-x{number}k", gpus, node_name, started, owner=replicas, labels=labels)
        for number, node_name in enumerate(nodes)
    )
    return [top, replicas, *pods]
