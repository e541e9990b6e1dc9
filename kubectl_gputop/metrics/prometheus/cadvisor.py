"""Reads the CPU and host memory of containers from cAdvisor's series, which every common stack stores."""

import math
import re

from kubectl_gputop.metrics.prometheus import promql
from kubectl_gputop.metrics.prometheus.client import PrometheusClient
from kubectl_gputop.model.containers import ContainerMetric, ContainerQuery, ContainerSeries
from kubectl_gputop.threads import gather

CPU_METRIC = "container_cpu_usage_seconds_total"
_EXPRESSIONS = {
    ContainerMetric.CPU: f"rate({CPU_METRIC}{{@}}[5m])",
    ContainerMetric.THROTTLED: (
        "100*rate(container_cpu_cfs_throttled_periods_total{@}[5m])/rate(container_cpu_cfs_periods_total{@}[5m])"
    ),
    ContainerMetric.WORKING_SET: "container_memory_working_set_bytes{@}",
    ContainerMetric.RSS: "container_memory_rss{@}",
}
METRICS = re.findall(r"container_\w+", " ".join(_EXPRESSIONS.values()))
# The pod's own cgroup has no container, and its sandbox has none or POD.
ONLY_CONTAINERS = 'container!~"|(?i:POD)"'


def read_containers(
    client: PrometheusClient, query: ContainerQuery, matchers: tuple[str, ...], clock_offset: float
) -> list[ContainerSeries]:
    """Return each container's series. `max` counts the copies of an HA pair or a double scrape once."""
    terms = (
        promql.tagged(f"max by(namespace,pod,container)({_EXPRESSIONS[metric]})", metric) for metric in query.metrics
    )
    template, names = " or ".join(terms), {name for _, name in query.pods}
    namespaces = promql.one_of_if_short("namespace", (namespace for namespace, _ in query.pods), matchers)
    common = tuple(filter(None, (namespaces, ONLY_CONTAINERS, *matchers)))
    batches = promql.one_of_batches("pod", names, common, copies=template.count("@") + 1)
    end = query.end + clock_offset
    replies = gather(
        lambda pods: client.range(
            template.replace("@", ",".join((pods, *common))), end - query.seconds, end, query.step_seconds
        ),
        batches,
    )
    return [
        ContainerSeries(ContainerMetric(labels[promql.TAG]), pod, labels.get("container", ""), points)
        for reply in replies
        for labels, all_points in ((series.labels, series.points) for series in reply)
        if (pod := (labels.get("namespace", ""), labels.get("pod", ""))) in query.pods
        and (points := [(time - clock_offset, value) for time, value in all_points if math.isfinite(value)])
    ]
