"""The GPUs and jobs that rules speak of, and how a finding names them."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from kubectl_gputop.analysis.history import DevicePoints
from kubectl_gputop.analysis.timeseries import FINE_STEP_SECONDS
from kubectl_gputop.model.devices import Device, DeviceKey, Metric, PodKey
from kubectl_gputop.model.findings import NODES_UNREAD, Finding, JobRef, Severity
from kubectl_gputop.model.history import Aggregation
from kubectl_gputop.model.jobs import Instance, Job
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.units import join_truncated
from kubectl_gputop.rules.context import NotApplicableError, RuleContext
from kubectl_gputop.rules.rule import CannotTell
from kubectl_gputop.threads import gather

# These may hold a GPU, and still have nothing to compute.
_SUPPORT_ROLES = frozenset(
    {"launcher", "ps", "pserver", "server", "scheduler", "head", "driver", "evaluator", "mpimaster", "coordinator"}
)


class AllocatedGpu(Struct, frozen=True, gc=False):
    """A device together with the instance that holds it."""

    instance: Instance
    device: Device

    def __str__(self) -> str:
        return f"GPU {self.device.label} of {self.instance.pod.name} on {self.device.node}"

    @property
    def key(self) -> tuple[PodKey, DeviceKey]:
        """The pods that share a device each have their own history of it."""
        return self.instance.pod.key, self.device.key

    @property
    def recent_duty_percent(self) -> float:
        """The ten-minute mean. Where a garbage sample has spoiled it, the latest value stands in."""
        mean = self.device.recent_duty_percent
        return mean if mean is not None and 0 <= mean <= 100 else self.device.duty_percent or 0

    def evidence(self, **more: object) -> dict[str, object]:
        device = self.device
        return {"pod": self.instance.pod.name, "node": device.node, "index": device.index, "uuid": device.uuid, **more}


class JobWorkers(Struct, frozen=True):
    """The instances of a job that hold GPUs and are there to compute."""

    job: Job
    instances: list[Instance]
    gpus: list[AllocatedGpu]
    """Only the `exclusive_gpus`."""
    unsampled: list[Instance]


def allocated_gpus(instances: Iterable[Instance]) -> Iterator[AllocatedGpu]:
    return (AllocatedGpu(instance, device) for instance in instances for device in instance.devices)


def worker_instances(job: Job) -> list[Instance]:
    """Return the instances with GPUs that are there to compute."""
    with_gpus = [instance for instance in job.instances if instance.requested]
    return [instance for instance in with_gpus if (instance.role or "").lower() not in _SUPPORT_ROLES] or with_gpus


def running_workers(job: Job) -> JobWorkers:
    instances = [instance for instance in worker_instances(job) if instance.allocated]
    unsampled = [instance for instance in instances if instance.usage.reporting < instance.usage.expected]
    return JobWorkers(job, instances, exclusive_gpus(instances), unsampled)


def all_workers(ctx: RuleContext) -> list[JobWorkers]:
    """Return the workers of each job that holds GPUs. Several rules need them, so ask through `ctx.shared`."""
    return [running_workers(job) for job in ctx.allocated_jobs]


def exclusive_gpus(instances: Iterable[Instance]) -> list[AllocatedGpu]:
    """Return the whole cards that have a duty sample, and are not shared, so that their values are the job's."""
    return [
        AllocatedGpu(instance, device)
        for instance in instances
        for device in instance.devices
        if not device.shared and device.mig_instance is None and device.duty_percent is not None
    ]


def points_of(
    ctx: RuleContext,
    gpus: Iterable[AllocatedGpu],
    metric: Metric,
    seconds: float,
    step: float = FINE_STEP_SECONDS,
    aggregation: Aggregation = Aggregation.MEAN,
) -> DevicePoints:
    """Return the history of each GPU while its present pod held it. A GPU without any has an empty list."""
    gpus = list(gpus)
    by_pod = ctx.history.of_pods((gpu.instance.pod for gpu in gpus), metric, seconds, step, aggregation)
    by_device = {gpu.device.key: by_pod[gpu.instance.pod.key].get(gpu.device.key, []) for gpu in gpus}
    if metric is Metric.POWER:  # No card draws nothing, so 0 W is a failed reading.
        return {key: [point for point in points if point[1]] for key, points in by_device.items()}
    return by_device


def points_of_each(
    ctx: RuleContext, gpus: Sequence[AllocatedGpu], metrics: Sequence[Metric], seconds: float
) -> list[DevicePoints]:
    """Return the `points_of` several metrics, fetched at the same time."""
    return gather(lambda metric: points_of(ctx, gpus, metric, seconds), metrics)


def cannot_tell(job: Job, reason: str) -> CannotTell:
    return CannotTell(job.path, reason, job.ignored)


def job_refs(jobs: Iterable[Job]) -> tuple[JobRef, ...]:
    return tuple(
        JobRef(job.namespace, job.name, job.kind.kind, job.key, job.owner, job.allocated.gpus or job.requested.gpus)
        for job in jobs
    )


def job_finding(
    rule_id: str,
    job: Job,
    note: str,
    message: str,
    since: float | None = None,
    culprit: AllocatedGpu | Instance | None = None,
    severity: Severity = Severity.WARNING,
    concerned: Iterable[Instance] = (),
    brief: str | None = None,
    pod_note: str | None = None,
    **evidence: object,
) -> Finding:
    """Build a finding on a job. The message continues a sentence that begins with the job's name."""
    instance, device = (culprit.instance, culprit.device) if isinstance(culprit, AllocatedGpu) else (culprit, None)
    return Finding(
        id=rule_id,
        severity=severity,
        note=note,
        brief=brief,
        pod_note=pod_note,
        message=f"{job.path} {message}",
        since=since,
        evidence=evidence,
        jobs=job_refs([job]),
        pod=instance.pod.name if instance else None,
        node=instance.pod.node if instance else None,
        uuid=device.uuid if device else None,
        about_job=True,
        concerned=frozenset(instance.pod.name for instance in concerned),
    )


def nodes_in_view(ctx: RuleContext) -> Sequence[Node]:
    if ctx.whole_cluster:
        return [node for node in ctx.nodes if node.has_gpus]
    if ctx.jobs_by_node and not ctx.snapshot.nodes:
        raise NotApplicableError(NODES_UNREAD)
    return [node for name, node in ctx.snapshot.nodes.items() if name in ctx.jobs_by_node]


def node_finding(
    ctx: RuleContext,
    rule_id: str,
    severity: Severity,
    node: Node,
    note: str,
    message: str,
    since: float | None = None,
    **evidence: object,
) -> Finding:
    """Build a finding on a node. The message continues a sentence that begins with the node's name."""
    jobs = ctx.jobs_by_node.get(node.name, ())
    running = f" It runs {join_truncated(job.path for job in jobs)}." if jobs else ""
    return Finding(
        id=rule_id,
        severity=severity,
        note=note,
        message=f"node {node.name} {message}.{running}",
        since=since,
        evidence=evidence,
        jobs=job_refs(jobs),
        node=node.name,
    )
