"""Our model of the nodes against the real kube-scheduler."""

import contextlib
import json
import random
from collections import Counter

from kubectl_gputop.analysis.snapshot import capacity_request
from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.collect.informer_factory import InformerFactory
from kubectl_gputop.discovery.demands import DemandReader
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.kube.client import connect
from kubectl_gputop.kube.kubeconfig import ConnectionFlags
from kubectl_gputop.metrics.source import NoSource
from kubectl_gputop.scheduling.placement import place_gang
from lab.control_plane import ControlPlane
from lab.processes import Server, wait_for
from lab.tools import program

GPU, RDMA = "nvidia.com/gpu", "rdma/hca"
PODS = "/api/v1/namespaces/default/pods"
EXPRESSIONS = [
    {"key": "zone", "operator": "In", "values": ["1", "2"]},
    {"key": "zone", "operator": "NotIn", "values": ["1"]},
    {"key": "zone", "operator": "Exists"},
    {"key": "zone", "operator": "DoesNotExist"},
    {"key": "zone", "operator": "Gt", "values": ["1"]},
    {"key": "zone", "operator": "Lt", "values": ["3"]},
]
TOLERATIONS = [
    {"operator": "Exists"},
    {"key": "team", "value": "a"},
    {"key": "team", "operator": "Exists", "effect": "NoSchedule"},
    {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"},
]


def random_node(rng, name, cluster):
    amounts = {GPU: rng.choice([0, 4, 8, 8]), "cpu": rng.choice([4, 16]), "memory": "32Gi", RDMA: rng.choice([1, 8])}
    amounts = {key: str(amount) for key, amount in (amounts | {"pods": rng.choice([2, 110, 110])}).items()}
    effect = rng.choice(["NoSchedule", "NoExecute", "PreferNoSchedule"])
    taints = [{"key": "team", "value": rng.choice("ab"), "effect": effect}] * (rng.random() < 0.3)
    return {
        "metadata": {"name": name, "labels": {"cluster": cluster} | rng.choice([{}, *({"zone": z} for z in "123")])},
        "spec": {"unschedulable": rng.random() < 0.1, "taints": taints},
        "status": {"capacity": amounts, "allocatable": amounts, "conditions": [{"type": "Ready", "status": "True"}]},
    }


def random_spec(rng):
    def container(name, limits, **fields):
        return {"name": name, "image": "none", "resources": {"limits": limits}, **fields}

    limits = {
        GPU: rng.choice([1, 2, 4]),
        "cpu": rng.choice(["100m", "1300m", "3"]),
        "memory": rng.choice(["1G", "9Gi"]),
    }
    sidecar, init = container("sidecar", {"cpu": "700m"}, restartPolicy="Always"), container("init", {"cpu": "3500m"})
    return {
        "containers": [container("main", limits | rng.choice([{}, {}, {RDMA: 1}]))],
        "initContainers": rng.sample([sidecar, init], rng.randrange(3)),
    }


def random_cluster(api, cluster):
    """Creates some nodes and their pods, and returns the count and the spec of new pods for them."""
    rng = random.Random(cluster)
    for index in range(rng.randint(1, 4)):
        name = f"{cluster}-{index}"
        api.call("POST", "/api/v1/nodes", random_node(rng, name, cluster))
        if rng.random() < 0.6:
            api.call("POST", PODS, {"metadata": {"name": name}, "spec": random_spec(rng) | {"nodeName": name}})
            if rng.random() < 0.2:
                api.call("PATCH", f"{PODS}/{name}/status", {"status": {"phase": "Succeeded"}})
    spec = random_spec(rng) | {"nodeSelector": {"cluster": cluster}}
    spec["tolerations"] = rng.sample(TOLERATIONS, rng.randrange(2))
    if rng.random() < 0.4:
        terms = [{"matchExpressions": rng.sample(EXPRESSIONS, rng.randint(1, 2))} for _ in range(rng.randint(1, 2))]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        spec["affinity"] = {"nodeAffinity": required}
    return rng.randint(1, 6), spec


def test_pods_placed_equals_what_the_scheduler_binds_on_random_clusters(tmp_path):
    with contextlib.ExitStack() as stack:
        plane = ControlPlane(tmp_path / "plane", stack, audit=False)
        demands = {f"c{seed}": random_cluster(plane.api, f"c{seed}") for seed in range(100)}
        client = connect(ConnectionFlags(kubeconfig=str(plane.kubeconfig)), 60)
        with Collector(InformerFactory(client), NoSource(), capacity_request(), GpuResources()) as collector:
            capacity, placements = collector.snapshot().cluster.capacity, {}
        for cluster, (count, spec) in demands.items():
            placements[cluster] = place_gang(
                [DemandReader(GpuResources()).pod_set("", count, {"spec": spec})], capacity
            )
            for index in range(count):
                metadata = {"name": f"{cluster}-new-{index}", "labels": {"cluster": cluster}}
                plane.api.call("POST", PODS, {"metadata": metadata, "spec": spec})
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(plane.kubeconfig), "qps": 2000, "burst": 2000},
            "leaderElection": {"leaderElect": False},
        }
        (tmp_path / "scheduler.json").write_text(json.dumps(config))
        command = [program("kube-scheduler"), f"--config={tmp_path / 'scheduler.json'}", "--secure-port=0"]
        stack.callback(Server(command, tmp_path / "scheduler.log").stop)

        def decided_pods():
            pods = plane.api.call("GET", f"{PODS}?labelSelector=cluster")["items"]
            return all(pod["status"].get("conditions") for pod in pods) and pods

        pods = wait_for(decided_pods, "the scheduler's decisions")
    bound = Counter(pod["metadata"]["labels"]["cluster"] for pod in pods if pod["spec"].get("nodeName"))
    for cluster, placement in placements.items():
        assert placement.pods_placed == bound[cluster], cluster
        assert (placement.obstacle is None) == (bound[cluster] == demands[cluster][0]), cluster
    assert len({placement.obstacle and placement.obstacle.cause for placement in placements.values()}) >= 5
