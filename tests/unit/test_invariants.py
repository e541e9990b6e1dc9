"""What holds for any cluster."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from kubectl_gputop.collect.inventory import Inventory
from kubectl_gputop.demo import objects
from kubectl_gputop.demo.cluster import SimulatedApi
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.kube.client import KubeClient
from kubectl_gputop.metrics.series import Series, to_readings
from kubectl_gputop.model.devices import Metric, Metrics
from kubectl_gputop.model.reports import Question
from kubectl_gputop.report.answer import answer
from kubectl_gputop.report.join import Join
from kubectl_gputop.report.samples import Samples
from tests.support import ago, custom, labels_of, node, pod

NODES = ("n0", "n1", "n2")
QUESTION = Question(hardware=True, everything=True)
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
    made = [
        custom(*draw(st.sampled_from(OWNER_KINDS)), f"{draw(namespaces)}/o{n}") for n in range(draw(st.integers(0, 6)))
    ]
    for n in range(draw(st.integers(1, 10))):
        asks = draw(st.sampled_from([0, 1, 2, 8, {"nvidia.com/mig-1g.5gb": 1}]))
        one = pod(f"{draw(namespaces)}/p{n}", asks, draw(st.sampled_from([*NODES, None])))
        finished = one["spec"].get("nodeName") and draw(st.integers(0, 3)) == 0
        made.append(objects.finish(one, ago(60), draw(st.integers(0, 1))) if finished else one)
    for one in made:
        if owner := draw(st.none() | st.sampled_from(made)):
            one["metadata"]["ownerReferences"] = objects.make("", "", "", 0, owner)["metadata"]["ownerReferences"]
    return [*map(node, NODES), *(one for one in made if one["kind"] == "Pod" or draw(st.integers(0, 4)))]


def report(made, found=(), now=None):
    now = now or ago(0)
    world = Inventory(KubeClient(SimulatedApi(lambda: made), "", ""), QUESTION, GpuResources()).world()
    samples = Samples(Metrics("test", readings=tuple(to_readings(found)[0])), now)
    return answer(QUESTION, world.jobs, Join(samples, world.nodes, world.pods), (), "", now)


def gpu_pods(made):
    return [one for one in made if one["kind"] == "Pod" and one["spec"]["containers"][0]["resources"]["limits"]]


@settings(max_examples=200)
@given(clusters())
def test_each_gpu_pod_is_in_exactly_one_job_and_jobs_hold_what_nodes_have_given(made):
    found = report(made)
    seen = Counter(one.pod.uid for job in found.jobs for one in job.instances if one.requested)
    assert seen == Counter(one["metadata"]["uid"] for one in gpu_pods(made))
    assert found.allocated.gpus == sum(one.allocated.gpus for one in found.nodes)
    assert found.allocated.shares == sum(one.allocated.shares for one in found.nodes)


@given(clusters(), st.randoms(use_true_random=False))
def test_duplicating_or_reordering_series_changes_nothing(made, random):
    now, found = ago(0), []
    for index, one in enumerate(gpu_pods(made) * 2):
        holder = f"{one['metadata']['namespace']}/{one['metadata']['name']}"
        labels = labels_of(holder, random.randint(0, index), one["spec"].get("nodeName", "n0"))
        values = {quantity: random.randint(0, 100) for quantity in (Metric.DUTY, Metric.MEMORY_USED, Metric.POWER)}
        found.append((labels, now - random.choice([5, 20, 200]), values))

    def series(labels, sampled_at, values, **more):
        one = Series(0, labels | more, sampled_at)
        one.values = dict(values)
        return one

    noisy = [series(*one, prometheus_replica=str(copy)) for one in found for copy in range(random.randint(1, 3))]
    random.shuffle(noisy)
    assert report(made, noisy, now) == report(made, [series(*one) for one in found], now)
