"""What holds for any cluster."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from kubectl_gputop.analysis.samples import SampleIndex
from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.analysis.snapshot import SnapshotRequest, build_snapshot
from kubectl_gputop.collect.informer_factory import InformerFactory
from kubectl_gputop.collect.inventory import Inventory
from kubectl_gputop.commands.node import list_nodes
from kubectl_gputop.demo import objects
from kubectl_gputop.demo.cluster import SimulatedApi
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.kube.client import KubeClient
from kubectl_gputop.metrics.exporters import DCGM_EXPORTER
from kubectl_gputop.metrics.series import Series, to_samples
from kubectl_gputop.metrics.source import NoSource
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.samples import Metrics
from tests.support import ago, custom, labels_of, node, pod

NODES = ("n0", "n1", "n2")
SELECTION = Selection(with_nodes=True, all_jobs=True)
OWNER_KINDS = (
    ("batch/v1", "Job"),
    ("batch/v1", "CronJob"),
    ("apps/v1", "ReplicaSet"),
    ("apps/v1", "Deployment"),
    ("kubeflow.org/v1", "PyTorchJob"),
    ("ray.io/v1", "RayJob"),
    ("example.org/v1", "Thing"),
)


@st.composite
def clusters(draw):
    """Owners and pods that point at each other at random: chains, loops, pods that own, and owners that are gone."""
    namespaces = st.sampled_from("ab")
    cluster = [
        custom(*draw(st.sampled_from(OWNER_KINDS)), f"{draw(namespaces)}/o{n}") for n in range(draw(st.integers(0, 6)))
    ]
    for n in range(draw(st.integers(1, 10))):
        gpus = draw(st.sampled_from([0, 1, 2, 8, {"nvidia.com/mig-1g.5gb": 1}]))
        item = pod(f"{draw(namespaces)}/p{n}", gpus, draw(st.sampled_from([*NODES, None])))
        finished = item["spec"].get("nodeName") and draw(st.integers(0, 3)) == 0
        cluster.append(objects.finish(item, ago(60), draw(st.integers(0, 1))) if finished else item)
    for item in cluster:
        if owner := draw(st.none() | st.sampled_from(cluster)):
            item["metadata"]["ownerReferences"] = objects.make("", "", "", 0, owner)["metadata"]["ownerReferences"]
    return [*map(node, NODES), *(item for item in cluster if item["kind"] == "Pod" or draw(st.integers(0, 4)))]


def report(cluster, all_series=(), now=None):
    now = now or ago(0)
    factory = InformerFactory(KubeClient(SimulatedApi(lambda: cluster), "", ""))
    inventory = Inventory(factory, SnapshotRequest(selection=SELECTION), GpuResources())
    inventory.start()
    samples = SampleIndex(Metrics(source="test", samples=tuple(to_samples(all_series)[0])), now)
    return list_nodes(build_snapshot(inventory.state(), samples, now), NoSource(), SELECTION)


def gpu_pods(cluster):
    return [item for item in cluster if item["kind"] == "Pod" and item["spec"]["containers"][0]["resources"]["limits"]]


@settings(max_examples=200)
@given(clusters())
def test_each_gpu_pod_is_in_exactly_one_job_and_jobs_hold_what_nodes_have_given(cluster):
    result = report(cluster)
    uids = Counter(instance.pod.uid for job in result.jobs for instance in job.instances if instance.requested)
    assert uids == Counter(item["metadata"]["uid"] for item in gpu_pods(cluster))
    assert result.totals.allocated.gpus == sum(listed.allocated.gpus for listed in result.nodes)
    assert result.totals.allocated.shares == sum(listed.allocated.shares for listed in result.nodes)


@given(clusters(), st.randoms(use_true_random=False))
def test_duplicating_or_reordering_series_changes_nothing(cluster, random):
    now, scrapes = ago(0), []
    for index, item in enumerate(gpu_pods(cluster) * 2):
        holder = f"{item['metadata']['namespace']}/{item['metadata']['name']}"
        labels = labels_of(holder, random.randint(0, index), item["spec"].get("nodeName", "n0"))
        values = {metric: random.randint(0, 100) for metric in (Metric.DUTY, Metric.MEMORY_USED, Metric.POWER)}
        scrapes.append((labels, now - random.choice([5, 20, 200]), values))

    def series(labels, sampled_at, values, **more_labels):
        scraped = Series(DCGM_EXPORTER, labels | more_labels, sampled_at)
        scraped.values = dict(values)
        return scraped

    noisy = [series(*scrape, prometheus_replica=str(n)) for scrape in scrapes for n in range(random.randint(1, 3))]
    random.shuffle(noisy)
    assert report(cluster, noisy, now) == report(cluster, [series(*scrape) for scrape in scrapes], now)
