"""A Pod object to our Pod, with the status that `kubectl get pods` shows."""

from datetime import datetime

from msgspec import field

from kubectl_gputop.discovery.api_types import ApiStruct, Condition, ObjectMeta, PodClaim, PodSpec, seconds
from kubectl_gputop.discovery.resources import RESERVATION_NAMESPACES, GpuResources
from kubectl_gputop.model.pods import ClaimRef, GpuRequest, Pod

_CRASH_REASONS = frozenset(
    {
        "CrashLoopBackOff",
        "ImagePullBackOff",
        "ErrImagePull",
        "ErrImageNeverPull",
        "InvalidImageName",
        "CreateContainerConfigError",
        "CreateContainerError",
        "RunContainerError",
    }
)


class _Detail(ApiStruct, frozen=True):
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    signal: int = 0
    started_at: datetime | None = None
    finished_at: datetime | None = None

    def ending(self) -> str:
        return self.reason or (f"Signal:{self.signal}" if self.signal else f"ExitCode:{self.exit_code}")


class _State(ApiStruct, frozen=True):
    waiting: _Detail | None = None
    running: _Detail | None = None
    terminated: _Detail | None = None


class _ContainerStatus(ApiStruct, frozen=True):
    name: str = ""
    state: _State = _State()
    ready: bool = False
    started: bool | None = None
    restart_count: int = 0


class _PodStatus(ApiStruct, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    host_ip: str | None = field(default=None, name="hostIP")
    start_time: datetime | None = None
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()
    init_container_statuses: tuple[_ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[PodClaim, ...] = ()

    def condition(self, wanted: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == wanted), None)

    def holds(self, wanted: str) -> bool:
        return any(condition.type == wanted and condition.status == "True" for condition in self.conditions)


class PodObject(ApiStruct, frozen=True):
    metadata: ObjectMeta
    spec: PodSpec = PodSpec()
    status: _PodStatus = _PodStatus()


def read_pod(resources: GpuResources, pod: PodObject) -> Pod:
    meta, spec, status = pod.metadata, pod.spec, pod.status
    reason, crashing, restarts = status.message or None, False, 0
    running_since = finished_at = None
    for container in (*status.init_container_statuses, *status.container_statuses):
        state = container.state
        restarts += container.restart_count
        if state.running:
            running_since = _later(running_since, state.running.started_at)
        elif state.terminated:
            finished_at = _later(finished_at, state.terminated.finished_at)
        elif state.waiting and state.waiting.reason in _CRASH_REASONS:
            crashing, reason = True, f"{state.waiting.reason}: {state.waiting.message}".rstrip(": ")
    unscheduled_since = ended_at = None
    if status.phase in ("Succeeded", "Failed"):
        changes = (condition.last_transition_time for condition in status.conditions)
        ended_at = finished_at or max(filter(None, changes), default=None)
    elif not spec.node_name:
        scheduling = status.condition("PodScheduled") or Condition()
        reason = scheduling.message or scheduling.reason or reason
        unscheduled_since = scheduling.last_transition_time or meta.creation_timestamp
    index = meta.annotations.completion_index
    return Pod(
        namespace=meta.namespace,
        name=meta.name,
        uid=meta.uid,
        labels=meta.labels or {},
        ignored=meta.ignored(),
        owner=meta.controller(),
        gpu_request=_ask(resources, pod),
        node=spec.node_name or None,
        node_ip=status.host_ip,
        phase=status.phase,
        status=_shown_status(pod),
        reason=reason,
        crashing=crashing,
        terminating=meta.deletion_timestamp is not None,
        restarts=restarts,
        completion_index=int(index) if index.isdecimal() else None,
        metrics_port=_metrics_port(spec),
        created_at=seconds(meta.creation_timestamp),
        unscheduled_since=seconds(unscheduled_since),
        started_at=seconds(status.start_time),
        running_since=seconds(running_since or status.start_time) if status.phase == "Running" else None,
        ended_at=seconds(ended_at),
    )


def _later(one: datetime | None, other: datetime | None) -> datetime | None:
    return max(one, other) if one and other else one or other


def _ask(resources: GpuResources, pod: PodObject) -> GpuRequest:
    gpu_request = resources.request_of_spec(pod.spec, pod.metadata.annotations)
    if pod.metadata.namespace in RESERVATION_NAMESPACES:
        return GpuRequest(slots=gpu_request.amount.gpus)
    if not gpu_request.claims:
        return gpu_request
    made = {claim.name: claim.resource_claim_name for claim in pod.status.resource_claim_statuses}
    claims = tuple(
        ClaimRef(claim.resource_claim_name or made.get(claim.name), claim.resource_claim_template_name)
        for claim in pod.spec.resource_claims or ()
    )
    return GpuRequest(gpu_request.amount, claims, gpu_request.slots, gpu_request.containers)


def _metrics_port(spec: PodSpec) -> int | None:
    first = None
    for container in spec.containers or ():
        for port in container.ports or ():
            if "metrics" in port.name:
                return port.container_port
            first = first or port.container_port
    return first


def _shown_status(pod: PodObject) -> str:
    status = pod.status
    if pod.metadata.deletion_timestamp:
        if status.reason == "NodeLost":
            return "Unknown"
        if status.phase not in ("Succeeded", "Failed"):
            return "Terminating"
    shown = status.reason or status.phase
    if not pod.spec.node_name and (status.condition("PodScheduled") or Condition()).reason == "SchedulingGated":
        shown = "SchedulingGated"
    if status.init_container_statuses and (initializing := _init_status(pod)):
        shown = initializing
        if not status.holds("Initialized"):
            return shown
    running, failure = False, ""
    for container in reversed(status.container_statuses):
        state = container.state
        if state.waiting and state.waiting.reason:
            shown = state.waiting.reason
        elif state.terminated:
            shown = state.terminated.ending()
            failure = shown if state.terminated.exit_code else failure
        elif container.ready and state.running:
            running = True
    if shown != "Completed":
        return shown
    if running and status.holds("Ready"):
        return "Running"
    return failure or ("NotReady" if running else shown)


def _init_status(pod: PodObject) -> str | None:
    declared = pod.spec.init_containers or ()
    sidecars = {container.name for container in declared if container.restart_policy == "Always"}
    for done, container in enumerate(pod.status.init_container_statuses):
        state = container.state
        if (state.terminated and not state.terminated.exit_code) or (container.name in sidecars and container.started):
            continue
        if state.terminated:
            return f"Init:{state.terminated.ending()}"
        if state.waiting and state.waiting.reason not in ("", "PodInitializing"):
            return f"Init:{state.waiting.reason}"
        return f"Init:{done}/{len(declared)}"
    return None
