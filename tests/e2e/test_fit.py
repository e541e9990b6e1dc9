import json

from kubectl_gputop.demo.objects import batch_job, make
from tests.support import gpus, node, pick

GPU = "nvidia.com/gpu"


def pod(gpus, **spec):
    containers = [{"name": "main", "image": "none", "resources": {"limits": {GPU: gpus}}}]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": {"containers": containers, **spec}}


def test_fit_says_yes_no_or_that_it_cannot_tell(api, gputop, plane):
    amounts = {GPU: "8", "cpu": "64", "pods": "110"}
    status = {"capacity": amounts, "allocatable": amounts, "conditions": [{"type": "Ready", "status": "True"}]}
    api.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}, "status": status}, pod(3, nodeName="a"))

    assert gputop.json("fit").items == [{"node": "a", "model": None, "freeGpus": 5, "pods": 5, "obstacle": None}]
    assert gputop.json("fit -f -", stdin=json.dumps(pod(5)).encode()).json["fits"] is True
    report = gputop.json("fit --gpus 3 --pods 2", code=1).json
    assert (report["fits"], report["cause"], report["podsPlaced"]) == (False, "full", 1)
    report = gputop.json("fit --gpus 1", code=3, KUBECONFIG=plane.write_kubeconfig("bob")).json
    assert (report["fits"], report["podsPlaced"]) == (None, None)


def test_a_dry_run_gives_the_servers_verdict_and_stores_nothing(api, gputop, plane, grant):
    labels = {"pod-security.kubernetes.io/enforce": "baseline"}
    api.call("POST", "/api/v1/namespaces", {"metadata": {"name": "guarded", "labels": labels}})
    limits = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "50"}}]}
    api.create(node("n1"), make("v1", "LimitRange", "guarded/sizes", 0, spec=limits))

    def fit(pods=1, flags="--dry-run=server", code=0, **spec):
        job = batch_job("guarded/train", 1, 0, {"parallelism": pods})
        del job["metadata"]["uid"]
        job["spec"]["template"]["spec"] |= spec
        return gputop.json(f"fit -f - --source none {flags}", stdin=json.dumps(job).encode(), code=code).json

    earlier = len(plane.requests())
    assert "--dry-run=server" in fit(flags="", code=3, hostIPC=True)["summary"]
    assert not [request for request in plane.requests()[earlier:] if not request.startswith(("get", "list"))]
    assert "violates PodSecurity" in fit(code=1, hostIPC=True)["summary"]
    assert 'unknown field "spec.template.spec.nodeSelektor"' in fit(code=1, nodeSelektor={"a": "b"})["summary"]
    assert (fit()["fits"], fit(pods=2, code=1)["cause"]) == (True, "too-large")
    grant("ada", ["*"])
    assert "you may not create jobs.batch" in fit(flags="--dry-run=server --as ada", code=3)["summary"]
    assert all("dryRun=All" in request for request in plane.requests()[earlier:] if request.startswith("create"))
    assert api.call("GET", "/apis/batch/v1/namespaces/guarded/jobs")["items"] == []


def test_the_exporters_give_free_gpus_and_models_that_the_nodes_do_not(api, gputop, prometheus, grant):
    unlabelled = node("n1", 4)
    del unlabelled["metadata"]["labels"]["nvidia.com/gpu.product"]
    api.create(unlabelled)
    prometheus.publish(gpus("b/train", 1) + gpus(None, 3, first=1))
    assert gputop.json("fit --gpus 1 --model h100").json["fits"] is True
    assert gputop.json("fit --gpus 1 --model a100", code=1).json["cause"] == "no-matching-node"
    assert "model of n1 is not known" in gputop.json("fit --gpus 1 --model h100 --source none", code=3).out
    grant("ada", ["services", "services/proxy"])
    report = gputop.json("fit --gpus 2 --as ada", code=3)
    assert report.json["estimated"] and pick(report.items[0], "node", "freeGpus", "pods") == ("n1", 3, 1)
