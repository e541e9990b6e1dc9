"""Samples from nvidia-smi, run in each GPU container."""

import io

from msgspec.structs import replace

from kubectl_gputop.http.transport import HttpTransport
from kubectl_gputop.kube.execute import execute
from kubectl_gputop.metrics.source import MetricsRequest, ask_each
from kubectl_gputop.model.devices import Device, DeviceSample, HistoryQuery, Metric, Metrics, TimeSeries
from kubectl_gputop.model.errors import GputopError, ReportWarning, has_status
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.units import join_truncated, pluralize
from kubectl_gputop.nvidia_smi import smi_xml
from kubectl_gputop.nvidia_smi.lines import lines_of
from kubectl_gputop.nvidia_smi.values import UnreadableError, why_no_gpus

Target = tuple[Pod, str | None]


class ExecSource:
    refresh_seconds = 5.0

    def __init__(self, transport: HttpTransport) -> None:
        self._transport = transport

    def history(self, query: HistoryQuery) -> list[TimeSeries]:
        return []

    def read(self, scope: MetricsRequest) -> Metrics:
        pods = [pod for pod in scope.pods() if pod.phase == "Running" and not pod.crashing]
        targets = [(pod, container) for pod in pods for container in pod.gpu_request.containers or [None]]
        self.refresh_seconds = 5 if len(targets) <= 16 else 15
        answers, failures = ask_each(self._look, targets)
        if failures and not answers:
            raise GputopError(_cause(*failures[0]))
        readings = [reading for answer in answers for reading in answer]
        if scope.hardware:  # A container numbers its GPUs from 0, which says nothing of their place in the node.
            readings = [replace(one, device=replace(one.device, index=None)) for one in readings]
        heat = {one.device.card: one.device.temperature_celsius for one in readings if one.device.temperature_celsius}
        warnings = []
        if failures:
            dark = join_truncated(sorted({pod.name for (pod, _), _ in failures}))
            warnings.append(ReportWarning("exec-failed", f"no samples from {dark}: {_cause(*failures[0])}"))
        return Metrics(
            "exec",
            f"nvidia-smi in {pluralize(len(answers), 'container')}",
            tuple(readings),
            {Metric.TEMPERATURE: heat} if heat else {},
            ("nvidia-smi",),
            covers_free_gpus=False,
            warnings=tuple(warnings),
        )

    def _look(self, target: Target) -> list[DeviceSample]:
        pod, container = target
        done = execute(self._transport, pod.key, container, smi_xml.COMMAND)
        try:
            seen = next(filter(None, smi_xml.read_xml(lines_of(io.BytesIO(done.stdout)), lambda _: None)), [])
        except UnreadableError as error:
            raise GputopError(str(error)) from error
        if not (devices := _usable(seen)):
            code = 127 if "executable file not found" in done.stderr else done.code
            raise GputopError(why_no_gpus("nvidia-smi", code, done.stdout[:4096].decode(errors="replace"), done.stderr))
        asked = pod.gpu_request.amount
        if not pod.gpu_request.claims and len(devices) > max(1, asked.gpus + asked.shares):
            raise GputopError(f"it sees {len(devices)} GPUs, more than it was allocated, so its own cannot be told")
        now = self._transport.now()
        return [
            DeviceSample(replace(device, node=pod.node, sampled_at=now, processes=None), pod.key, pod.uid)
            for device in devices
        ]


def _usable(seen: list[Device]) -> list[Device]:
    """The slices stand for their card, with its power and temperature."""
    cards = {device.card: device for device in seen if device.mig_instance is None and device.uuid}
    slices = [
        replace(one, power_watts=card.power_watts, temperature_celsius=card.temperature_celsius)
        for one in seen
        if one.mig_instance is not None and (card := cards.get(one.card))
    ]
    return slices or list(cards.values())


def _cause(target: Target, error: GputopError) -> str:
    pod = target[0]
    if has_status(error, 403):
        return f"you may not get and create pods/exec in namespace {pod.namespace}, which --source exec needs."
    return f"in {pod.namespace}/{pod.name}, {str(error).rstrip('.')}."
