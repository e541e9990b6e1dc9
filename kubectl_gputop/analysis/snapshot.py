"""The snapshot: what Kubernetes and the metrics source said at one moment, joined."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.analysis.device_sums import summarize, unsampled_devices
from kubectl_gputop.analysis.samples import NodeNames, Reservations, SampleIndex, newest
from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.model.cluster import ClusterState
from kubectl_gputop.model.devices import Device, Holder, PodKey
from kubectl_gputop.model.exporter_pods import is_exporter_name
from kubectl_gputop.model.gpu_models import model_name
from kubectl_gputop.model.jobs import Instance, Job, JobKey
from kubectl_gputop.model.nodes import Mode, Node
from kubectl_gputop.model.ownership import find_label
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.results import Header
from kubectl_gputop.model.samples import MetricNeeds, Metrics, MetricsRequest
from kubectl_gputop.model.warnings import ReportWarning


class SnapshotRequest(Struct, frozen=True, kw_only=True):
    """What a command needs in its snapshot. Nothing else is fetched."""

    selection: Selection = Selection()
    needs: MetricNeeds | None = MetricNeeds()
    """None if the command reads no samples."""
    requires_nodes: bool = False
    """There is no answer without the list of all nodes, even if the selection shows none."""
    wants_nodes: bool = False
    """All nodes are listed, if the user may."""
    every_card: bool = False
    with_memory: bool = True
    only_selected: bool = False
    """Nothing is said about the usage of jobs outside the selection."""
    with_namespaces: bool = False
    """Their labels and annotations matter to the answer."""
    with_scheduling: bool = False
    """Pods may have to be placed. With a job's name, the whole cluster is listed only if that job awaits nodes."""
    owner_key: str | None = None

    @property
    def metrics_request(self) -> MetricsRequest:
        return MetricsRequest(
            namespace=self.selection.namespace,
            needs=self.needs or MetricNeeds(),
            by_node=self.selection.with_nodes,
            every_card=self.every_card,
            with_memory=self.with_memory,
            only_targets=self.only_selected and bool(self.selection.namespace and self.selection.job_name),
        )


def capacity_request(owner_key: str | None = None) -> SnapshotRequest:
    """Return the request for all nodes and what is on them. It takes no samples, and makes do without any list."""
    return SnapshotRequest(needs=None, with_scheduling=True, with_namespaces=True, owner_key=owner_key)


class Snapshot(Struct, frozen=True, kw_only=True):
    """Every job and node of a namespace or of the cluster at one moment. It is the input of every command."""

    now: float
    """By the API server's clock."""
    state: ClusterState
    cluster: ClusterState
    """The state in which pods are placed: all namespaces as far as the user may list them, or else `state` again."""
    samples: SampleIndex
    current_jobs: tuple[Job, ...]
    """Those of the state, with the devices of each instance."""
    nodes: Mapping[str, Node]
    node_names: NodeNames
    reservations: Reservations
    gpu_pods: frozenset[PodKey | None]
    """The pods that hold GPUs."""
    warnings: tuple[ReportWarning, ...]

    @property
    def jobs(self) -> Sequence[Job]:
        return (*self.current_jobs, *self.state.archived_jobs)

    @property
    def metrics(self) -> Metrics:
        return self.samples.metrics

    def header(self, namespace: str | None, warnings: Iterable[ReportWarning] = ()) -> Header:
        context, source = self.state.context, self.metrics.source
        return Header(now=self.now, context=context, namespace=namespace, source=source, warnings=tuple(warnings))

    def is_sharing(self, instance: Instance) -> bool:
        """Tell whether other pods may be on the instance's devices."""
        node = self.nodes.get(instance.pod.node or "")
        if node is None:
            return bool(instance.allocated.shares)
        return node.is_shared or bool(instance.allocated.shares and not node.modes & {Mode.MIG, Mode.DRA})

    def unlabelled_cards(self, pod: Pod) -> Mapping[str, list[Device]]:
        """Return the samples of each card of a node whose series name no pod, if this pod holds all of those cards."""
        node = self.nodes.get(pod.node or "")
        holds_all = node and node.offers_plain_cards and 0 < node.total_gpus == pod.gpu_request.amount.gpus
        if not (holds_all and pod.is_allocated and pod.started_at) or self.metrics.pod_labels:
            return {}
        return self.samples.unlabelled_cards_on(pod.node, self.node_names) if len(self.samples.clusters) < 2 else {}

    def model_of(self, instance: Instance) -> str | None:
        node = self.nodes.get(instance.pod.node or "")
        exported = next((device.model for device in instance.devices if device.model), None)
        return model_name(node.model if node else None, exported)

    def label_of(self, job: Job, key: str) -> str | None:
        pods = (instance.pod for instance in job.instances)
        return find_label(key, [job, *pods, self.state.namespaces.get(job.namespace)])

    def lacks_samples(self, instance: Instance) -> bool:
        """Tell whether a pod should have a sample by now, and has none."""
        pod = instance.pod
        is_due = pod.running_since is not None and self.now - pod.running_since >= self.metrics.fresh_seconds
        expected = bool(instance.allocated) and is_due and not pod.terminating
        node = self.nodes.get(pod.node or "")
        expected = expected and (node is None or node.expects_samples)
        return expected and not instance.usage.reporting and not self.is_sharing(instance)


def build_snapshot(
    state: ClusterState,
    samples: SampleIndex,
    now: float,
    warnings: Iterable[ReportWarning] = (),
    previous: Snapshot | None = None,
) -> Snapshot:
    """Join the samples to the jobs. A job of the `previous` snapshot is reused if neither it nor a sample changed."""
    snapshot = Snapshot(
        now=now,
        state=state,
        cluster=state,
        samples=samples,
        current_jobs=(),
        nodes={node.name: node for node in state.nodes},
        node_names=NodeNames(state.nodes, state.pods),
        reservations=Reservations(state.reservation_pods or state.pods),
        gpu_pods=frozenset(
            instance.pod.key for job in state.current_jobs for instance in job.instances if _holds_gpus(instance)
        ),
        warnings=(*state.warnings, *warnings, *samples.metrics.warnings),
    )
    joined: dict[JobKey, tuple[Job, Job]] = {}
    if previous and previous.samples is samples:
        joined = {pair[0].key: pair for pair in zip(previous.state.current_jobs, previous.current_jobs, strict=True)}

    def with_devices(job: Job) -> Job:
        before, after = joined.get(job.key, (None, job))
        return after if before is job else _with_devices(job, snapshot)

    return replace(snapshot, current_jobs=tuple(map(with_devices, state.current_jobs)))


def _holds_gpus(instance: Instance) -> bool:
    """Tell whether a pod holds a device. A claim with admin access does not, though all series name its pod."""
    allocated = instance.allocated
    # A claim that we may not read could hold anything, unless it is the exporter's own.
    return bool(allocated.gpus or allocated.shares or not (allocated.known or is_exporter_name(instance.pod.name)))


def _with_devices(job: Job, snapshot: Snapshot) -> Job:
    if not job.allocated:
        return job
    instances = tuple(
        _instance_with_devices(job, instance, snapshot) if instance.allocated else instance
        for instance in job.instances
    )
    # Pods that share a DRA claim miss the same devices.
    unsampled = {
        instance.allocated.claims or instance.pod.name: instance.usage.expected - len(instance.devices)
        for instance in instances
    }
    usage = summarize((device for instance in instances for device in instance.devices), sum(unsampled.values()))
    return replace(job, instances=instances, usage=usage)


def _instance_with_devices(job: Job, instance: Instance, snapshot: Snapshot) -> Instance:
    pod, samples = instance.pod, snapshot.samples
    holders = (Holder(pod.namespace, pod.name, job.name),)
    sharing = snapshot.is_sharing(instance)
    sampled = samples.devices_of(pod, snapshot.node_names)
    sampled = sampled or [newest(copies) for copies in snapshot.unlabelled_cards(pod).values()]
    for reservation in snapshot.reservations.of(pod):
        sampled_keys = {device.key for device in sampled}
        reserved = samples.devices_of(pod, snapshot.node_names, reservation)
        sampled += [replace(device, shared=True) for device in reserved if device.key not in sampled_keys]
    devices = tuple(
        replace(
            device,
            node=pod.node,
            holders=holders,
            free=False,
            shared=device.shared
            or (sharing and device.mig_instance is None)
            or samples.has_other_holder(device, pod, snapshot.gpu_pods),
        )
        for device in sorted(sampled, key=lambda device: device.position)
    )
    return replace(instance, devices=devices, usage=summarize(devices, unsampled_devices(instance.allocated, devices)))
