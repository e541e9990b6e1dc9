"""Asks Kubernetes and the metrics source at once, and joins their answers."""

from collections.abc import Sequence

from msgspec.structs import replace

from kubectl_gputop.collect.inventory import Inventory
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.kube.cluster import Cluster
from kubectl_gputop.metrics.source import MetricsSource, Scope
from kubectl_gputop.model.devices import Metrics
from kubectl_gputop.model.errors import GputopError, Notice, UsageError
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.reports import Question, Report
from kubectl_gputop.report.answer import answer
from kubectl_gputop.report.join import Join
from kubectl_gputop.report.samples import Samples
from kubectl_gputop.report.selection import only_instance
from kubectl_gputop.threads import spawn


class Collector:
    def __init__(
        self,
        cluster: Cluster,
        source: MetricsSource,
        question: Question,
        resources: GpuResources,
        live: bool = False,
    ) -> None:
        self._cluster, self._source, self._question = cluster, source, question
        self._inventory = Inventory(cluster, question, resources, live)

    def close(self) -> None:
        self._inventory.close()

    def report(self) -> Report:
        reading = spawn(self._read)
        world = self._inventory.world()
        metrics = reading.result()
        now = self._cluster.transport.now()
        join = Join(Samples(metrics, now), world.nodes or (), world.pods)
        report = answer(self._question, world.jobs, join, world.notices, self._cluster.context, now)
        if self._question.instance:
            return replace(report, jobs=(only_instance(report.jobs[0], self._question.instance),))
        return report

    def _read(self) -> Metrics:
        question = self._question
        try:
            return self._source.read(Scope(question.namespace, question.temperatures, pods=self._gpu_pods))
        except UsageError:
            raise
        except GputopError as error:
            return Metrics(notices=(Notice("no-metrics", f"GPU usage is unknown: {error}"),))

    def _gpu_pods(self) -> Sequence[Pod]:
        return [pod for pod in self._inventory.pods() if pod.ask and pod.holding]
