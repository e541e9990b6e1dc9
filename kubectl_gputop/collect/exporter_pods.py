"""Finds the pods of the GPU exporters."""

from collections.abc import Iterable
from functools import partial

from kubectl_gputop.collect.informer import Informer, ListSpec
from kubectl_gputop.collect.informer_factory import InformerFactory
from kubectl_gputop.discovery.pods import PodObject, read_pod
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.kube.api_discovery import PODS
from kubectl_gputop.model.devices import PodKey
from kubectl_gputop.model.errors import GputopError, has_status
from kubectl_gputop.model.exporter_pods import AMD_OPERATOR_APP, APP_LABELS, APPS, exporter_port
from kubectl_gputop.model.pods import Pod

_USUAL_NAMESPACES = ("gpu-operator", "nvidia-gpu-operator", "kube-amd-gpu", "monitoring", "kube-system")
_SELECTORS = tuple(f"{label} in ({','.join((*APPS, AMD_OPERATOR_APP))})" for label in APP_LABELS)


def running_exporters(pods: Iterable[Pod]) -> list[Pod]:
    return [pod for pod in pods if pod.phase == "Running" and not pod.terminating and exporter_port(pod)]


class ExporterPods:
    """Looks for exporters by their labels, for a command that has listed only one namespace's pods."""

    def __init__(self, factory: InformerFactory) -> None:
        self._factory = factory
        self._informers: list[Informer[Pod]] = []

    def find(self, own_namespace: str) -> list[Pod]:
        if not self._informers:
            self._informers = self._list_in([None])
            if self._informers[0].items() is None and has_status(self._informers[0].error, 403):
                self._informers += self._list_in({*_USUAL_NAMESPACES, own_namespace})
            if not self._exporters():  # AMD's chart begins its `app` label with the release's name.
                self._informers += self._list_in({*_USUAL_NAMESPACES, own_namespace}, ["app"])
        pods = self._exporters()
        if not pods and (error := self._informers[0].error):
            raise GputopError("you may not list pods where the exporters run.") if has_status(error, 403) else error
        return list(pods.values())

    def _exporters(self) -> dict[PodKey, Pod]:
        return {pod.key: pod for informer in self._informers for pod in running_exporters(informer.items() or ())}

    def _list_in(self, namespaces: Iterable[str | None], selectors: Iterable[str] = _SELECTORS) -> list[Informer[Pod]]:
        specs = [ListSpec(PODS, PodObject, partial(read_pod, GpuResources()), False, text) for text in selectors]
        return [self._factory.informer(spec, namespace) for namespace in namespaces for spec in specs]
