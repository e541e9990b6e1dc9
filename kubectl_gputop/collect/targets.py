"""Finds the exporter pods."""

import re
from collections.abc import Callable, Sequence

from kubectl_gputop.collect.informer import Informer
from kubectl_gputop.model.errors import GputopError, has_status
from kubectl_gputop.model.pods import Pod

_LABELS = ("app", "app.kubernetes.io/name")
_APPS = (
    "nvidia-dcgm-exporter",
    "nvidia-dcgm-exporter-dra",
    "dcgm-exporter",
    "gke-managed-dcgm-exporter",
    "nvidia-gpu-exporter",
    "node-gpu-exporter",
    "amdgpu-metrics-exporter",
)
_NAME = re.compile(r"dcgm-exporter|gpu-exporter|amdgpu-metrics-exporter|device-metrics-exporter")
_USUAL_NAMESPACES = ("gpu-operator", "nvidia-gpu-operator", "monitoring", "kube-system")


def is_exporter(pod: Pod) -> bool:
    named = _NAME.search(pod.name) or any(pod.labels.get(label) in _APPS for label in _LABELS)
    return bool(named) and pod.phase == "Running" and not pod.terminating


class ExporterPods:
    """For a question that lists only one namespace's pods."""

    def __init__(self, open_pods: Callable[[str | None, str], Informer[Pod]], namespace: str) -> None:
        self._open, self._namespace = open_pods, namespace
        self._feeds: list[Informer[Pod]] = []

    def _in(self, namespaces: Sequence[str | None]) -> list[Informer[Pod]]:
        return [self._open(one, f"{label} in ({','.join(_APPS)})") for one in namespaces for label in _LABELS]

    def find(self) -> list[Pod]:
        if not self._feeds:
            self._feeds = self._in([None])
            if self._feeds[0].items() is None and has_status(self._feeds[0].error, 403):
                self._feeds += self._in(list({*_USUAL_NAMESPACES, self._namespace}))
        pods = {pod.key: pod for feed in self._feeds for pod in feed.items() or () if is_exporter(pod)}
        if not pods and (error := self._feeds[0].error):
            raise GputopError("you may not list pods where the exporters run.") if has_status(error, 403) else error
        return list(pods.values())
