"""The GPUs and jobs that rules speak of, and how a finding names them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kubectl_gputop.model.devices import Device
from kubectl_gputop.model.findings import Finding, JobRef, Severity
from kubectl_gputop.model.jobs import Instance, Job

# These may hold a GPU, and still have nothing to compute.
_SUPPORT_ROLES = frozenset(
    {"launcher", "ps", "pserver", "server", "scheduler", "head", "driver", "evaluator", "mpimaster", "coordinator"}
)


class AllocatedGpu(NamedTuple):
    """A device together with the instance that holds it."""

    instance: Instance
    device: Device

    def __str__(self) -> str:
        return f"GPU {self.device.label} of {self.instance.pod.name} on {self.device.node}"

    def evidence(self, **more: object) -> dict[str, object]:
        device = self.device
        return {"pod": self.instance.pod.name, "node": device.node, "index": device.index, "uuid": device.uuid, **more}


def allocated_gpus(instances: Iterable[Instance]) -> Iterator[AllocatedGpu]:
    return (AllocatedGpu(instance, device) for instance in instances for device in instance.devices)


def workers(job: Job) -> list[Instance]:
    """The instances with GPUs that are there to compute."""
    with_gpus = [instance for instance in job.instances if instance.requested]
    return [instance for instance in with_gpus if (instance.role or "").lower() not in _SUPPORT_ROLES] or with_gpus


def job_refs(jobs: Iterable[Job]) -> tuple[JobRef, ...]:
    return tuple(JobRef(job.namespace, job.name, job.kind.kind, job.key) for job in jobs)


def job_finding(
    rule_id: str,
    job: Job,
    note: str,
    message: str,
    since: float | None = None,
    culprit: AllocatedGpu | Instance | None = None,
    severity: Severity = Severity.WARNING,
    concerned: Iterable[Instance] = (),
    **evidence: object,
) -> Finding:
    """The message continues a sentence that begins with the job's name."""
    instance, device = culprit if isinstance(culprit, AllocatedGpu) else (culprit, None)
    return Finding(
        id=rule_id,
        severity=severity,
        note=note,
        message=f"{job.path} {message}",
        since=since,
        evidence=evidence,
        jobs=job_refs([job]),
        pod=instance.pod.name if instance else None,
        node=instance.pod.node if instance else None,
        uuid=device.uuid if device else None,
        concerned=frozenset(instance.pod.name for instance in concerned),
    )
