import json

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
