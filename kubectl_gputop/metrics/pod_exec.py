"""Runs nvidia-smi in each GPU container, for `--source exec`."""

import io
from collections.abc import Iterable
from concurrent.futures import Future

from msgspec.structs import replace

from kubectl_gputop.http.transport import HttpTransport
from kubectl_gputop.kube.execute import execute
from kubectl_gputop.metrics.series import CardValues
from kubectl_gputop.metrics.source import WithoutLedger, read_each, refresh_seconds_for
from kubectl_gputop.model.devices import Device, Metric
from kubectl_gputop.model.errors import GputopError, has_status
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.samples import DeviceSample, Metrics, MetricsRequest, Targets
from kubectl_gputop.model.units import join_truncated, pluralize
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.nvidia_smi import smi_xml
from kubectl_gputop.nvidia_smi.lines import lines_of
from kubectl_gputop.nvidia_smi.values import UnreadableError, why_no_gpus

_ExecTarget = tuple[Pod, str | None]


class ExecSource(WithoutLedger):
    """A source for users who may reach neither Prometheus nor the exporters. It has no history."""

    def __init__(self, transport: HttpTransport) -> None:
        self._transport = transport
        self.refresh_seconds = refresh_seconds_for(0)

    def read(self, request: MetricsRequest, targets: Future[Targets]) -> Metrics:
        containers = _running_containers(targets.result().gpu_pods)
        self.refresh_seconds = refresh_seconds_for(len(containers))
        answers, failures = read_each(self._read_container, containers)
        if failures and not answers:
            raise GputopError(_explain(*failures[0]))
        samples = [sample for answer in answers for sample in answer]
        if request.by_node:  # A container numbers its GPUs from 0, which says nothing of their place in the node.
            samples = [replace(sample, device=replace(sample.device, index=None)) for sample in samples]
        warnings = []
        if failures:
            unread = join_truncated(sorted({pod.name for (pod, _), _ in failures}))
            message = f"no samples from {unread}: {_explain(*failures[0])}"
            warnings.append(ReportWarning(WarningCode.EXEC_FAILED, message))
        return Metrics(
            source="exec",
            address=f"nvidia-smi in {pluralize(len(answers), 'container')}",
            samples=tuple(samples),
            card_values=_card_values(sample.device for sample in samples),
            exporters=("nvidia-smi",),
            covers_free_gpus=False,
            warnings=tuple(warnings),
        )

    def _read_container(self, container: _ExecTarget) -> list[DeviceSample]:
        pod, name = container
        result = execute(self._transport, pod.key, name, smi_xml.COMMAND)
        try:
            capture = next(filter(None, smi_xml.read_xml(lines_of(io.BytesIO(result.stdout)), lambda _: None)), [])
        except UnreadableError as error:
            raise GputopError(str(error)) from error
        if not (devices := _slices_or_cards(capture)):
            # The container runtime has no exit code for a program that it could not start.
            code = 127 if "executable file not found" in result.stderr else result.code
            printed = result.stdout[:4096].decode(errors="replace")
            raise GputopError(why_no_gpus("nvidia-smi", code, printed, result.stderr))
        requested = pod.gpu_request.amount
        if not pod.gpu_request.claims and len(devices) > max(1, requested.gpus + requested.shares):
            raise GputopError(
                f"it sees {len(devices)} GPUs, more than it was allocated, so which are its own is unknown"
            )
        now = self._transport.now()
        return [
            DeviceSample(replace(device, node=pod.node, sampled_at=now, processes=None), pod.key, pod.uid)
            for device in devices
        ]


def _running_containers(pods: Iterable[Pod]) -> list[_ExecTarget]:
    running = (pod for pod in pods if pod.phase == "Running" and not pod.crashing)
    return [(pod, name) for pod in running for name in pod.gpu_request.containers or [None]]


def _card_values(devices: Iterable[Device]) -> CardValues:
    """Answer all card queries, asked or not, with the latest values."""
    answers: CardValues = {}
    for device in devices:
        sensors = {
            Metric.DUTY: device.duty_percent,
            Metric.POWER: device.power_watts,
            Metric.TEMPERATURE: device.temperature_celsius,
            Metric.FAN: device.fan_percent,
        }
        for metric, value in (*sensors.items(), *device.card_readings):
            if value is not None:
                answers.setdefault(metric, {})[device.card] = value
    return answers


def _slices_or_cards(capture: list[Device]) -> list[Device]:
    """Return the MIG slices, each with its card's power, temperature and other readings, or else the cards."""
    cards = {device.card: device for device in capture if device.mig_instance is None and device.uuid}
    slices = [
        replace(
            device,
            power_watts=card.power_watts,
            temperature_celsius=card.temperature_celsius,
            card_readings=card.card_readings,
        )
        for device in capture
        if device.mig_instance is not None and (card := cards.get(device.card))
    ]
    return slices or list(cards.values())


def _explain(container: _ExecTarget, error: GputopError) -> str:
    pod = container[0]
    if has_status(error, 403):
        return f"you may not get and create pods/exec in namespace {pod.namespace}, which --source exec needs."
    return f"in {pod.namespace}/{pod.name}, {str(error).rstrip('.')}."
