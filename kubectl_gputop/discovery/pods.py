"""Reads a Pod object into the model's Pod, with the status that `kubectl get pods` shows."""

from datetime import datetime

from msgspec import field

from kubectl_gputop.discovery.api_types import ApiStruct, Condition, ObjectMeta, PodClaim, PodSpec, seconds
from kubectl_gputop.discovery.control_plane_messages import without_preemption
from kubectl_gputop.discovery.pod_groups import group_of
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.model.pods import RESERVATION_NAMESPACES, ClaimRef, GpuRequest, Pod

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


class _StateDetail(ApiStruct, frozen=True):
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    signal: int = 0
    started_at: datetime | None = None
    finished_at: datetime | None = None

    def exit_reason(self) -> str:
        return self.reason or (f"Signal:{self.signal}" if self.signal else f"ExitCode:{self.exit_code}")


class _State(ApiStruct, frozen=True):
    waiting: _StateDetail | None = None
    running: _StateDetail | None = None
    terminated: _StateDetail | None = None


class _ContainerStatus(ApiStruct, frozen=True):
    name: str = ""
    state: _State = _State()
    last_state: _State = _State()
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

    def condition(self, condition_type: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == condition_type), None)

    def is_true(self, condition_type: str) -> bool:
        return any(condition.type == condition_type and condition.status == "True" for condition in self.conditions)


class PodObject(ApiStruct, frozen=True):
    """A Pod as the API server sends it."""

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
        elif state.waiting and state.waiting.message and not crashing:
            reason = f"{state.waiting.reason}: {state.waiting.message}"
    unscheduled_since = ended_at = None
    if status.phase in ("Succeeded", "Failed"):
        changes = (condition.last_transition_time for condition in status.conditions)
        ended_at = finished_at or max(filter(None, changes), default=None)
    elif not spec.node_name:
        scheduling = status.condition("PodScheduled") or Condition()
        reason = without_preemption(scheduling.message or "") or scheduling.reason or reason
        unscheduled_since = scheduling.last_transition_time or meta.creation_timestamp
    index, gpu_request = meta.annotations.completion_index, _gpu_request(resources, pod)
    failure, exit_code = _failure(status) if restarts or status.phase == "Failed" else (None, None)
    return Pod(
        namespace=meta.namespace,
        name=meta.name,
        uid=meta.uid,
        labels=meta.labels or {},
        annotations=meta.annotations.of_owners() if gpu_request else {},
        ignored=meta.ignored(),
        owner=meta.controller() or group_of(meta),
        gpu_request=gpu_request,
        node=spec.node_name or None,
        node_ip=status.host_ip,
        phase=status.phase,
        status=_display_status(pod),
        reason=reason,
        crashing=crashing,
        failure=failure,
        failure_exit_code=exit_code,
        has_started=status.phase in ("Running", "Succeeded", "Unknown") or _has_run(status),
        initializing=status.phase == "Pending"
        and any(container.state.running for container in status.init_container_statuses),
        terminating=meta.deletion_timestamp is not None,
        restarts=restarts,
        completion_index=int(index) if index.isdecimal() else None,
        metrics_port=_metrics_port(spec),
        created_at=seconds(meta.creation_timestamp),
        unscheduled_since=seconds(unscheduled_since),
        bound_at=seconds(status.start_time or _scheduled_at(pod)) if spec.node_name else None,
        started_at=seconds(status.start_time),
        running_since=seconds(running_since or status.start_time) if status.phase == "Running" else None,
        ended_at=seconds(ended_at),
    )


def _failure(status: _PodStatus) -> tuple[str | None, int | None]:
    disruption = status.condition("DisruptionTarget") if status.is_true("DisruptionTarget") else None
    if status.phase == "Failed" and (reason := status.reason or (disruption and disruption.reason)):
        return reason, None
    for container in (*status.init_container_statuses, *status.container_statuses):
        if (ending := container.state.terminated or container.last_state.terminated) and ending.exit_code:
            has_reason = ending.reason not in ("", "Error")
            return (ending.reason, None) if has_reason else (f"exit code {ending.exit_code}", ending.exit_code)
    return None, None


def _has_run(status: _PodStatus) -> bool:
    """A kubelet that rejects a pod gives its containers no state, or one that says that it is unknown."""
    was_evicted = status.reason == "Evicted" and bool(status.container_statuses)
    return was_evicted or any(
        container.restart_count
        or container.state.running
        or (container.state.terminated and container.state.terminated.reason != "ContainerStatusUnknown")
        for container in status.container_statuses
    )


def _scheduled_at(pod: PodObject) -> datetime | None:
    return (pod.status.condition("PodScheduled") or Condition()).last_transition_time or pod.metadata.creation_timestamp


def _later(first: datetime | None, second: datetime | None) -> datetime | None:
    return max(first, second) if first and second else first or second


def _gpu_request(resources: GpuResources, pod: PodObject) -> GpuRequest:
    gpu_request = resources.request_of_spec(pod.spec, pod.metadata.annotations)
    if pod.metadata.namespace in RESERVATION_NAMESPACES:
        return GpuRequest(slots=gpu_request.amount.gpus)
    if not gpu_request.claims:
        return gpu_request
    generated_claims = {claim.name: claim.resource_claim_name for claim in pod.status.resource_claim_statuses}
    claims = tuple(
        ClaimRef(claim.resource_claim_name or generated_claims.get(claim.name), claim.resource_claim_template_name)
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


def _display_status(pod: PodObject) -> str:
    status = pod.status
    if pod.metadata.deletion_timestamp:
        if status.reason == "NodeLost":
            return "Unknown"
        if status.phase not in ("Succeeded", "Failed"):
            return "Terminating"
    display = status.reason or status.phase
    if not pod.spec.node_name and (status.condition("PodScheduled") or Condition()).reason == "SchedulingGated":
        display = "SchedulingGated"
    if status.init_container_statuses and (initializing := _init_status(pod)):
        display = initializing
        if not status.is_true("Initialized"):
            return display
    running, failure = False, ""
    for container in reversed(status.container_statuses):
        state = container.state
        if state.waiting and state.waiting.reason:
            display = state.waiting.reason
        elif state.terminated:
            display = state.terminated.exit_reason()
            failure = display if state.terminated.exit_code else failure
        elif container.ready and state.running:
            running = True
    if display != "Completed":
        return display
    if running and status.is_true("Ready"):
        return "Running"
    return failure or ("NotReady" if running else display)


def _init_status(pod: PodObject) -> str | None:
    declared = pod.spec.init_containers or ()
    sidecars = {container.name for container in declared if container.restart_policy == "Always"}
    for position, container in enumerate(pod.status.init_container_statuses):
        state = container.state
        if (state.terminated and not state.terminated.exit_code) or (container.name in sidecars and container.started):
            continue
        if state.terminated:
            return f"Init:{state.terminated.exit_reason()}"
        if state.waiting and state.waiting.reason not in ("", "PodInitializing"):
            return f"Init:{state.waiting.reason}"
        return f"Init:{position}/{len(declared)}"
    return None
