"""Reads a Pod object into the model's Pod, with the status that `kubectl get pods` shows."""

from datetime import datetime
from typing import NamedTuple

from msgspec import Raw, field
from msgspec.structs import replace

from kubectl_gputop.discovery.api_types import ApiStruct, Condition, ObjectMeta, PodClaim, PodSpec, seconds
from kubectl_gputop.discovery.pod_groups import group_of
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.model import pods
from kubectl_gputop.model.control_plane_messages import without_preemption
from kubectl_gputop.model.masking import first_line
from kubectl_gputop.model.pods import ClaimRef, GpuRequest, Pod, StopReason, Termination

_BACK_OFF = "CrashLoopBackOff"


class _StateDetail(ApiStruct, frozen=True):
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    signal: int = 0
    started_at: datetime | None = None
    finished_at: datetime | None = None

    def exit_reason(self) -> str:
        return self.reason or (f"Signal:{self.signal}" if self.signal else f"ExitCode:{self.exit_code}")


class _ContainerState(ApiStruct, frozen=True):
    waiting: _StateDetail | None = None
    running: _StateDetail | None = None
    terminated: _StateDetail | None = None


class _ContainerStatus(ApiStruct, frozen=True):
    name: str = ""
    state: _ContainerState = _ContainerState()
    last_state: _ContainerState = _ContainerState()
    ready: bool = False
    started: bool | None = None
    restart_count: int = 0
    resources: Raw = Raw()
    """It is decoded only during a resize."""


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

    def condition(self, condition_type: str) -> Condition:
        """Return the condition of this type, or an empty one."""
        return next((condition for condition in self.conditions if condition.type == condition_type), Condition())

    def is_true(self, condition_type: str) -> bool:
        return self.condition(condition_type).status == "True"

    def last_change(self) -> datetime | None:
        return max(filter(None, (condition.last_transition_time for condition in self.conditions)), default=None)


class PodObject(ApiStruct, frozen=True):
    metadata: ObjectMeta
    spec: PodSpec = PodSpec()
    status: _PodStatus = _PodStatus()


class _Containers(NamedTuple):
    restarts: int
    running_since: datetime | None
    finished_at: datetime | None
    waiting: list[_StateDetail]
    terminations: tuple[Termination, ...]


def read_pod(resources: GpuResources, pod: PodObject) -> Pod:
    meta, spec, status = pod.metadata, pod.spec, pod.status
    containers, gpu_request = _containers(status), _gpu_request(resources, pod)
    index = meta.annotations.completion_index
    result = Pod(
        namespace=meta.namespace,
        name=meta.name,
        uid=meta.uid,
        labels=meta.labels or {},
        annotations=meta.annotations.of_owners() if gpu_request else {},
        ignored=meta.ignored(),
        owner=meta.controller() or group_of(meta, spec),
        gpu_request=gpu_request,
        node=spec.node_name or None,
        node_ip=status.host_ip,
        phase=status.phase,
        status=_display_status(pod),
        reason=status.message or None,
        terminations=containers.terminations,
        stop_reasons=_stop_reasons(pod, containers.terminations),
        has_started=status.phase in ("Running", "Succeeded", "Unknown") or _has_run(status),
        terminating=meta.deletion_timestamp is not None,
        restarts=containers.restarts,
        completion_index=int(index) if index.isdecimal() else None,
        metrics_port=_metrics_port(spec),
        created_at=seconds(meta.creation_timestamp),
        bound_at=seconds(status.start_time or _scheduled_at(pod)) if spec.node_name else None,
        started_at=seconds(status.start_time),
        running_since=seconds(containers.running_since or status.start_time) if status.phase == "Running" else None,
    )
    if containers.waiting:
        result = _with_waiting_containers(result, containers.waiting)
    return result if status.phase == "Running" and spec.node_name else _not_running(result, pod, containers)


def _containers(status: _PodStatus) -> _Containers:
    restarts, running_since, finished_at, waiting, terminations = 0, None, None, [], []
    for container in (*status.init_container_statuses, *status.container_statuses):
        state = container.state
        restarts += container.restart_count
        if state.running:
            running_since = _later(running_since, state.running.started_at)
        elif state.terminated:
            finished_at = _later(finished_at, state.terminated.finished_at)
        elif state.waiting:
            waiting.append(state.waiting)
        ending = state.terminated or container.last_state.terminated
        # A sidecar is killed when its pod has succeeded, and that is no failure.
        if ending and (ending.exit_code or ending.reason == "OOMKilled") and status.phase != "Succeeded":
            terminations.append(_termination(container, ending))
    return _Containers(restarts, running_since, finished_at, waiting, tuple(terminations))


def _termination(container: _ContainerStatus, ending: _StateDetail) -> Termination:
    return Termination(
        container=container.name,
        reason=ending.reason or "Error",
        message=first_line(ending.message) if ending.reason in ("StartError", "ContainerCannotRun") else "",
        exit_code=ending.exit_code,
        started_at=seconds(ending.started_at),
        finished_at=seconds(ending.finished_at) or 0,
        previous=container.state.terminated is None,
    )


def _with_waiting_containers(pod: Pod, waiting: list[_StateDetail]) -> Pod:
    crashing = [state for state in waiting if state.reason == _BACK_OFF or state.reason in pods.START_PROBLEMS]
    telling = crashing or [state for state in waiting if state.message]
    return replace(
        pod,
        reason=f"{telling[-1].reason}: {first_line(telling[-1].message)}".rstrip(": ") if telling else pod.reason,
        crashing=bool(crashing),
        backing_off=any(state.reason == _BACK_OFF for state in crashing),
    )


def _not_running(result: Pod, pod: PodObject, containers: _Containers) -> Pod:
    """Add when a pod ended, or why it has no node, or that it runs an init container."""
    status = pod.status
    if result.finished:
        return replace(result, ended_at=seconds(containers.finished_at or status.last_change()))
    if result.node:
        runs_init_container = any(container.state.running for container in status.init_container_statuses)
        return replace(result, initializing=status.phase == "Pending" and runs_init_container)
    scheduling = status.condition("PodScheduled")
    reason = without_preemption(scheduling.message or "") or scheduling.reason or result.reason
    return replace(result, reason=reason, unscheduled_since=seconds(_scheduled_at(pod)))


def _stop_reasons(pod: PodObject, terminations: tuple[Termination, ...]) -> tuple[StopReason, ...]:
    meta, status = pod.metadata, pod.status
    if status.phase != "Failed" and not meta.deletion_timestamp:
        return ()  # DisruptionTarget can be set without a deletion following.
    reasons = [status.condition(name).as_stop_reason(meta) for name in pods.EVICTION_CONDITIONS if status.is_true(name)]
    if status.reason:
        first_exit = min(filter(None, (termination.finished_at for termination in terminations)), default=None)
        time = first_exit or seconds(status.last_change() or meta.creation_timestamp) or 0
        reasons.append(StopReason(condition=None, reason=status.reason, message=status.message, time=time))
    return tuple(reasons)


def _has_run(status: _PodStatus) -> bool:
    """Tell whether a main container has run. In a pod that the kubelet rejects, their state is absent or unknown."""
    was_evicted = status.reason == "Evicted" and bool(status.container_statuses)
    return was_evicted or any(
        container.restart_count
        or container.state.running
        or (container.state.terminated and container.state.terminated.reason != "ContainerStatusUnknown")
        for container in status.container_statuses
    )


def _scheduled_at(pod: PodObject) -> datetime | None:
    return pod.status.condition("PodScheduled").last_transition_time or pod.metadata.creation_timestamp


def _later(first: datetime | None, second: datetime | None) -> datetime | None:
    return max(first, second) if first and second else first or second


def _gpu_request(resources: GpuResources, pod: PodObject) -> GpuRequest:
    gpu_request = resources.request_of_spec(pod.spec, pod.metadata.annotations)
    annotations = pod.metadata.annotations
    # KAI's reservations and YuniKorn's placeholders only keep room for other pods.
    is_placeholder = (annotations.placeholder or annotations.internal_placeholder) == "true"
    if is_placeholder or pod.metadata.namespace in pods.RESERVATION_NAMESPACES:
        return GpuRequest(slots=gpu_request.amount.gpus)
    if not gpu_request.claims:
        return gpu_request
    generated_claims = {claim.name: claim.resource_claim_name for claim in pod.status.resource_claim_statuses}
    claims = tuple(
        ClaimRef(claim.resource_claim_name or generated_claims.get(claim.name), claim.resource_claim_template_name)
        for claim in pod.spec.resource_claims or ()
    )
    return replace(gpu_request, claims=claims)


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
    if not pod.spec.node_name and status.condition("PodScheduled").reason == "SchedulingGated":
        display = "SchedulingGated"
    if status.init_container_statuses and (initializing := _init_status(pod)):
        display = initializing
        if not status.is_true("Initialized"):
            return display
    return _main_status(status, display)


def _main_status(status: _PodStatus, display: str) -> str:
    """Return what kubectl shows for the main containers. `display` stands if none of them has anything to say."""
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
    sidecars = {container.name for container in declared if container.is_sidecar}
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
