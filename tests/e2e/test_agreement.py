"""`job`, `node`, `check`, `why`, `fit` and `usage` agree about one cluster."""

import random
from collections import Counter

import pytest

from kubectl_gputop.demo import objects
from kubectl_gputop.demo.objects import GPU
from lab.kubelet import serve_logs
from lab.series import Line
from tests.support import HOUR, ago, gpus, node, pick, pod, pytorch

MODELS = ("NVIDIA H100 80GB HBM3", "NVIDIA L40S")
OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory."
TIMEOUT = "Watchdog caught collective operation timeout"


def with_init_containers(manifest):
    """A sidecar with 1 GPU, an init container with 4 and a main container with 2 need 5 at the peak."""
    sidecar, loader = (objects.template(count)["spec"]["containers"][0] for count in (1, 4))
    manifest["spec"]["initContainers"] = [
        sidecar | {"name": "sidecar", "restartPolicy": "Always"},
        loader | {"name": "loader"},
    ]
    return manifest


def kube_state_lines(manifest):
    meta, spec = manifest["metadata"], manifest["spec"]
    identity = {"namespace": meta["namespace"], "pod": meta["name"], "uid": meta["uid"], "node": spec["nodeName"]}
    lines = [Line("kube_pod_info", identity, 1)]
    for prefix, key in (("kube_pod_container", "containers"), ("kube_pod_init_container", "initContainers")):
        for container in spec.get(key, ()):
            labels = identity | {"container": container["name"]}
            amount = int(container["resources"]["limits"][GPU])
            lines.append(Line(f"{prefix}_resource_requests", labels | {"resource": "nvidia_com_gpu"}, amount))
            lines.append(Line(f"{prefix}_info", labels | {"restart_policy": container.get("restartPolicy", "")}, 1))
    return lines


class Cluster:
    """Nodes of 8 GPUs, none of them empty, with an idle pod, a pod that needs a whole node, and a job that failed."""

    def __init__(self, api, seed):
        self.rng, self.api = random.Random(seed), api
        self.exporter, self.kube_state, self.held = [], [], Counter()
        self.models = {f"n{index}": self.rng.choice(MODELS) for index in range(self.rng.randint(4, 6))}
        self.cordoned = self.rng.choice(list(self.models)[2:])
        for name, model in self.models.items():
            api.create(node(name, model=model.replace(" ", "-"), unschedulable=name == self.cordoned))
        self.run(with_init_containers(pod("a/staged", 2, "n0")), 5)
        self.run(pod("b/forgotten", 3, "n1"), 3, duty=0)
        for name in list(self.models)[2:]:
            for index, count in enumerate(self.rng.choices([1, 2], k=self.rng.randint(1, 3))):
                self.run(pod(f"{self.rng.choice('ab')}/on{name}x{index}", count, name), count)
        for name, model in self.models.items():
            self.exporter += gpus(None, 8 - self.held[name], name, self.held[name], duty=0, used=0, modelName=model)
        api.create(pod("a/large", 8, None))
        job, *members = pytorch("a/crashed", 8, ["n0", "n0", "n0"])
        job["status"] = {"conditions": [objects.condition("Failed", ago(3 * HOUR))]}
        self.culprit = self.rng.choice(members)["metadata"]["name"]
        # The culprit ends first, and its peers only when they have timed out.
        ends = {True: ago(3 * HOUR + 600), False: ago(3 * HOUR)}
        api.create(job, *(objects.finish(m, ends[m["metadata"]["name"] == self.culprit], 1) for m in members))

    def run(self, manifest, count, duty=90):
        (created,) = self.api.create(manifest)
        meta, name = created["metadata"], created["spec"]["nodeName"]
        holder = f"{meta['namespace']}/{meta['name']}"
        self.exporter += gpus(holder, count, name, self.held[name], duty=duty, modelName=self.models[name])
        self.kube_state += kube_state_lines(created)
        self.held[name] += count

    def log(self, container, previous):
        if container.split("/")[1] == self.culprit:
            return f"{objects.stamp(ago(3 * HOUR + 605))} {OUT_OF_MEMORY}\n"
        return f"{objects.stamp(ago(3 * HOUR + 5))} {TIMEOUT}\n"


def column(result, key, name="name"):
    return {item[name]: item[key] for item in result.items}


@pytest.mark.parametrize("seed", [1, 2])
def test_the_commands_agree(plane, api, prometheus, gputop, cleanup, seed):
    cluster = Cluster(api, seed)
    serve_logs(plane, "n0", cluster.log, cleanup)
    prometheus.publish(plain=cluster.exporter + cluster.kube_state, history=2 * HOUR)
    jobs, nodes = gputop.json("job -A"), gputop.json("node")

    held_by_job = {name: count for name, count in column(jobs, "allocatedGpus").items() if count}
    assert held_by_job["staged"] == 5
    assert column(nodes, "allocatedGpus") == cluster.held and sum(held_by_job.values()) == cluster.held.total()
    assert column(gputop.json("fit"), "freeGpus", "node") == column(nodes, "freeGpus")
    hours = column(gputop.json("usage -A --since 1h --by job"), "gpuHours")
    assert hours == pytest.approx(held_by_job, rel=0.02)
    by_model = {
        name: count for name, count in column(gputop.json("job -A --by model"), "allocatedGpus").items() if count
    }
    assert by_model == {total["model"]: total["allocatedGpus"] for total in nodes.json["models"]}
    assert column(gputop.json("usage -A --since 1h --by model"), "gpuHours") == pytest.approx(by_model, rel=0.02)

    schedulable = sum(total["schedulableGpus"] for total in nodes.json["models"])
    assert gputop.json(f"fit --gpus 1 --pods {schedulable}").json["fits"] is True
    assert gputop.json(f"fit --gpus 1 --pods {schedulable + 1}", code=1).json["podsPlaced"] == schedulable

    fit, (waiting,) = gputop.json("fit --gpus 8", code=1).json, gputop.json("why large -n a").items
    findings = {(finding["id"], finding["jobs"][0]["name"]): finding for finding in gputop.json("check -A").items}
    assert set(findings) == {("job-idle", "forgotten"), ("job-pending", "large"), ("job-failed", "crashed")}
    assert fit["cause"] == waiting["cause"] == "fragmented"
    for blockers in (fit["blockers"], waiting["blockers"]):
        assert [pick(blocker, "name", "node", "gpus") for blocker in blockers] == [("forgotten", "n1", 3)]
    assert fit["metrics"]["source"] == jobs.json["metrics"]["source"] == "prometheus"

    (failure,) = gputop.json("why crashed -n a").items
    assert failure["pod"] == cluster.culprit and len(failure["victims"]) == 2
    assert findings["job-failed", "crashed"]["pod"] is None
