from kubectl_gputop.demo import objects
from lab.monitoring import expose, serve_pages
from tests.support import gpus, node, pick, pod

GPUS = ("totalGpus", "allocatedGpus", "freeGpus", "totalShares", "allocatedShares")


def test_a_cordoned_node_is_listed(api, prometheus, gputop):
    api.create(node(unschedulable=True, taints=[{"key": "repair", "effect": "NoSchedule"}]), pod("a/p", 4))
    prometheus.publish(gpus("a/p", 4, duty=80) + gpus(None, 4, first=4, duty=0))
    (item,) = gputop.json("nodes").items
    assert pick(item, "schedulable", "dutyCyclePercent", *GPUS) == (False, 40, 8, 4, 4, 0, 0)
    text = gputop("node n1").out
    assert "Ready,SchedulingDisabled" in text and "repair:NoSchedule" in text
    assert (text.count("a/p"), text.count("<none>")) == (4, 4)


def test_slices_and_shares_stay_apart_from_gpus(api, gputop):
    profiles = {
        "nvidia.com/gpu": "0",
        "nvidia.com/mig-1g.5gb": "2",
        "nvidia.com/mig-2g.10gb": "1",
        "nvidia.com/mig-3g.20gb": "1",
    }
    api.create(
        node("mig", profiles),
        node("shared", {"nvidia.com/gpu.shared": "24"}),
        pod("a/p", {"nvidia.com/mig-1g.5gb": "1"}, "mig"),
    )
    assert [pick(item, *GPUS) for item in gputop.json("node --source none").items] == [
        (0, 0, 0, 4, 1),
        (0, 0, 0, 24, 0),
    ]


def test_a_claims_devices_or_a_warning_that_claims_cannot_be_read(plane, api, grant, gputop):
    spec = {"devices": {"requests": [{"name": "r", "exactly": {"deviceClassName": "gpu.nvidia.com", "count": 2}}]}}
    results = [{"request": "r", "driver": "gpu.nvidia.com", "pool": "n1", "device": f"gpu-{n}"} for n in range(2)]
    holder = pod("a/p", 0)
    holder["spec"]["resourceClaims"] = [{"name": "c", "resourceClaimName": "c"}]
    status = {"allocation": {"devices": {"results": results}}}
    api.create(objects.make("resource.k8s.io/v1", "ResourceClaim", "a/c", 0, spec=spec, status=status), holder)
    assert gputop.json("-n a --source none").items[0]["allocatedGpus"] == 2
    grant("alice", ["pods"], namespace="a")
    limited = gputop.json("-n a --source none", KUBECONFIG=plane.write_kubeconfig("alice"))
    assert limited.items[0]["allocatedGpus"] is None
    assert "resourceclaims.resource.k8s.io" in limited.err


def test_a_reply_with_warnings_is_partial(plane, api, prometheus_server, gputop, cleanup):
    def warn(path):
        endpoint, _, query = path.partition("?")
        return prometheus_server.call(f"{endpoint}?{query}")[:-1] + b',"warnings":["store down"]}'

    expose(plane, "monitoring/thanos-query", serve_pages(warn, cleanup))
    api.create(pod("a/p", 1))
    prometheus_server.publish(gpus("a/p", 1))
    result = gputop.json("-A")
    assert (result.items[0]["dutyCyclePercent"], result.json["complete"]) == (90, False)
    assert "store down" in result.err
