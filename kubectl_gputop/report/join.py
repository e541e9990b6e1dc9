"""Puts each job's devices into it."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from kubectl_gputop.model.devices import FRESH_SECONDS, Holder, PodKey
from kubectl_gputop.model.errors import ReportWarning
from kubectl_gputop.model.jobs import Instance, Job, JobKey
from kubectl_gputop.model.nodes import Node
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.units import duration, join_truncated, pluralize
from kubectl_gputop.report.samples import NodeNames, Samples, names_an_exporter
from kubectl_gputop.report.usage import silent_devices, summarize


class Join:
    def __init__(
        self, samples: Samples, nodes: Sequence[Node], pods: Sequence[Pod], earlier: "Join | None" = None
    ) -> None:
        self.samples = samples
        # A live view's next frame has mostly the same jobs and samples.
        self._before = earlier._joined if earlier and earlier.samples is samples else {}
        self._joined: dict[JobKey, tuple[Job, Job]] = {}
        self._pods = pods
        self.nodes = {node.name: node for node in nodes}

    @cached_property
    def names(self) -> NodeNames:
        return NodeNames(self.nodes.values(), self._pods)

    @cached_property
    def _tenants(self) -> Mapping[PodKey, Pod]:
        return {pod.key: pod for pod in self._pods if pod.gpu_request and pod.is_allocated}

    def job(self, job: Job) -> Job:
        before = self._before.get(job.key)
        self._joined[job.key] = before if before and before[0] is job else (job, self._job(job))
        return self._joined[job.key][1]

    def _job(self, job: Job) -> Job:
        instances = tuple(self._instance(job, one) if one.allocated else one for one in job.instances)
        # Pods that share a DRA claim miss the same devices.
        silent = sum(
            {one.allocated.claims or one.pod.name: one.usage.expected - len(one.devices) for one in instances}.values()
        )
        usage = summarize((device for one in instances for device in one.devices), silent)
        return replace(job, instances=instances, usage=usage)

    def _instance(self, job: Job, instance: Instance) -> Instance:
        pod, samples = instance.pod, self.samples
        holders = (Holder(pod.namespace, pod.name, job.name),)
        sharing = self.is_sharing(instance)
        devices = tuple(
            replace(
                device,
                node=pod.node,
                holders=holders,
                free=False,
                shared=device.shared
                or (sharing and device.mig_instance is None)
                or samples.has_other_tenant(device, pod, self._tenants),
            )
            for device in sorted(samples.of_pod(pod, self.names), key=lambda device: device.position)
        )
        return replace(instance, devices=devices, usage=summarize(devices, silent_devices(instance.allocated, devices)))

    def is_sharing(self, instance: Instance) -> bool:
        node = self.nodes.get(instance.pod.node or "")
        if node is None:
            return bool(instance.allocated.shares)
        return "shared" in node.modes or bool(instance.allocated.shares and not node.modes & {"mig", "dra"})

    def is_silent(self, instance: Instance, now: float) -> bool:
        """Whether a pod should have a sample by now, and has none."""
        pod = instance.pod
        settled = pod.running_since is not None and now - pod.running_since >= FRESH_SECONDS and not pod.terminating
        return bool(instance.allocated) and settled and not instance.usage.reporting and not self.is_sharing(instance)

    def warnings(self, instances: Iterable[Instance], now: float) -> list[ReportWarning]:
        """Why some numbers are unknown."""
        samples, warnings = self.samples, []
        if len(samples.clusters) > 1:
            message = (
                f"Prometheus holds several clusters ({join_truncated(samples.clusters)}), and series that could be "
                "another's were left out."
                f""" Narrow it, as in --prometheus-selector 'cluster="{samples.clusters[0]}"'."""
            )
            warnings.append(ReportWarning("several-clusters", message))
        silent = [one.pod for one in instances if not one.devices and self.is_silent(one, now)]
        keys = {pod.key for pod in silent}
        if expired := [one.device.sampled_at or 0 for one in samples.expired if one.pod in keys or not samples.by_card]:
            message = (
                f"the newest GPU samples{' of some pods' if samples.by_card else ''} are "
                f"{duration(now - max(expired))} old, so they are not shown. Are the exporters being scraped?"
            )
            warnings.append(ReportWarning("metrics-stale", message, stale=True))
        elif silent and samples.metrics.readings and not (warnings or samples.metrics.warnings):
            warnings.append(self._silence(silent))
        return warnings

    def _silence(self, pods: list[Pod]) -> ReportWarning:
        readings = self.samples.metrics.readings
        subject = f"no samples for {pluralize(len(pods), 'running pod')} ({join_truncated(pod.name for pod in pods)})"
        named = any(one.pod in self._tenants or (one.pod and not names_an_exporter(one.pod[1])) for one in readings)
        if not named:
            return ReportWarning(
                "no-pod-labels",
                f"{subject}: the GPU series have no pod labels. Set DCGM_EXPORTER_KUBERNETES=true on the exporter.",
            )
        return ReportWarning("pods-without-samples", f"{subject}. Does the exporter run on their nodes?")
