"""Every way to hold a GPU, and the nodes that offer them."""

import pytest

from kubectl_gputop.demo import objects
from kubectl_gputop.discovery.resources import parse_quantity
from tests.support import ago, custom, node, pick, pod

GPU, DRA = "nvidia.com/gpu", "resource.k8s.io/v1"
HELD = ("allocatedGpus", "allocatedShares")
NODE = ("totalGpus", "allocatedGpus", "freeGpus", "unhealthyGpus", "totalShares", "allocatedShares")


@pytest.mark.parametrize(
    ("text", "value"),
    [(2, 2), ("1000m", 1), ("1e0", 1), ("1k", 1000), ("1Ki", 1024), ("+2.0", 2), ("2E0", 2), ("1E", 1e18), (".5", 0.5)],
)
def test_quantities(text, value):
    assert parse_quantity(text) == value


@pytest.mark.parametrize("text", ["1K", "", "one", "-1", "1 k", "NaN"])
def test_what_is_not_a_quantity(text):
    with pytest.raises(ValueError, match="not a quantity"):
        parse_quantity(text)


@pytest.mark.parametrize(
    ("limits", "annotations", "held"),
    [
        ({"amd.com/gpu": 2, "habana.ai/gaudi": "8"}, {}, (10, 0)),
        ({"gpu.intel.com/i915": 1, "gpu.intel.com/i915_monitoring": 1}, {}, (1, 0)),
        ({"gpu.intel.com/xe": 1, "gpu.intel.com/millicores": 500}, {}, (0, 1)),
        ({"nvidia.com/mig-1g.10gb": 2, "nvidia.com/gpu.shared": 1}, {}, (0, 3)),
        ({GPU: 2, "nvidia.com/gpumem": "3k", "nvidia.com/gpucores": 30}, {}, (0, 2)),
        ({"nvidia.com/gpumem": 3000}, {}, (0, 1)),
        ({"volcano.sh/vgpu-number": 2, "volcano.sh/vgpu-memory": 3000}, {}, (0, 2)),
        ({"aliyun.com/gpu-mem": 8, "aliyun.com/gpu-core.percentage": 30}, {}, (0, 0.3)),
        ({}, {"gpu-fraction": "0.25", "gpu-fraction-num-devices": "2"}, (0, 0.5)),
    ],
)
def test_resources(over, limits, annotations, held):
    assert pick(over([pod("a/p", limits, annotations=annotations)]).items[0], *HELD) == held


def test_an_unknown_resource_counts_only_when_named(over):
    manifests = [pod("a/p", {"example.org/gpu": 4})]
    assert over(manifests).items == []
    assert over(manifests, "-A -o json --gpu-resource example.org/gpu").items[0]["allocatedGpus"] == 4


@pytest.mark.parametrize(
    ("init", "held"),
    [
        ([(4, None)], 4),
        ([(1, None)], 2),
        ([(1, "Always")], 3),
        ([(1, "Always"), (4, None)], 5),
        ([(4, None), (1, "Always")], 4),
    ],
)
def test_init_containers_and_sidecars(over, init, held):
    manifest = pod("a/p", 2)
    manifest["spec"]["initContainers"] = [
        {"resources": {"requests": {GPU: gpus}}, "restartPolicy": policy} for gpus, policy in init
    ]
    assert over([manifest]).items[0]["allocatedGpus"] == held


def claim(path, device_class="gpu.nvidia.com", granted=(), **request):
    spec = {"devices": {"requests": [{"name": "r", "exactly": {"deviceClassName": device_class, **request}}]}}
    results = [
        {"request": "r", "driver": "gpu.nvidia.com", "pool": "n1", "device": "gpu-0", **allocation}
        for allocation in granted
    ]
    return custom(
        DRA, "ResourceClaim", path, spec, {"allocation": {"devices": {"results": results}}} if granted else None
    )


def claiming(path, name, where="n1"):
    manifest = pod(path, 0, where)
    manifest["spec"]["resourceClaims"] = [{"name": "c", "resourceClaimName": name}]
    return manifest


def test_a_claim_counts_on_each_job_and_once_in_totals(over):
    devices = [
        {"name": f"gpu-{n}", "attributes": {"type": {"string": "gpu"}, "productName": {"string": "B200"}}}
        for n in range(4)
    ]
    offer = {"driver": "gpu.nvidia.com", "nodeName": "n1", "devices": devices}
    slices = [custom(DRA, "ResourceSlice", f"s{n}", offer | {"pool": {"name": "n1", "generation": n}}) for n in (1, 2)]
    manifests = [
        node(gpus=0),
        *slices,
        claim("a/c", allocationMode="All", granted=[{}, {}]),
        claiming("a/p", "c"),
        claiming("a/q", "c"),
    ]
    result = over(manifests)
    assert [job["allocatedGpus"] for job in result.items] == [2, 2]
    assert pick(result.json["totals"], "allocatedGpus", "requestedGpus") == (2, 2)
    assert pick(over(manifests, "node -o json").items[0], "model", *NODE) == ("B200", 4, 2, 2, 0, 0, 0)


def test_claims_that_are_not_whole_gpus(over):
    claims = [
        claim("a/mig", "mig.nvidia.com", [{}]),
        claim("a/part", granted=[{"shareID": "x"}]),
        claim("a/admin", granted=[{"adminAccess": True}]),
        claim("a/fabric", "compute-domain-default-channel.nvidia.com", [{"driver": "compute-domain.nvidia.com"}]),
        claim("a/all", allocationMode="All"),
    ]
    pods = [
        claiming(f"a/{name}", name, None if name == "all" else "n1")
        for name in ("mig", "part", "admin", "fabric", "all")
    ]
    found = {name: pick(job, "requestedGpus", "requestedShares") for name, job in over([*claims, *pods]).named.items()}
    assert found == {"mig": (0, 1), "part": (0, 1), "all": (None, None)}


def test_a_reservation_pod_takes_a_card_without_being_a_job(over):
    manifests = [
        node(gpus=2),
        pod("kai-resource-reservation/hold", 1),
        pod("a/half", 0, annotations={"gpu-fraction": "0.5"}),
    ]
    assert list(over(manifests).named) == ["half"]
    assert pick(over(manifests, "node -o json").items[0], *NODE) == (2, 0, 1, 0, 0, 0.5)


def test_model_totals_count_wholly_free_nodes_that_can_be_used(over):
    sick = node("n4")
    sick["status"]["allocatable"][GPU] = "7"
    manifests = [
        node("n1"),
        node("n2"),
        node("n3", unschedulable=True),
        sick,
        node("cpu", 0),
        node("n10", 4, model="L4"),
        pod("a/p", 3),
        objects.finish(pod("a/done", 8, "n2"), ago(9)),
    ]
    result = over(manifests, "node -o json")
    assert list(result.named) == ["n1", "n2", "n3", "n4", "n10"]
    keys = ("nodes", "freeNodes", "totalGpus", "allocatedGpus", "freeGpus", "schedulableGpus", "unhealthyGpus")
    assert [pick(model, *keys) for model in result.json["models"]] == [(4, 1, 32, 3, 28, 20, 1), (1, 1, 4, 0, 4, 4, 0)]
    assert "Did you mean n10" in over(manifests, "node n100", code=1).err


def test_without_metrics_device_shows_what_kubernetes_knows(over):
    rows = over([node(gpus=3), pod("a/p", 2)], "device -o json").items
    assert [(row["free"], len(row["holders"]), row["dutyCyclePercent"]) for row in rows] == [
        (False, 1, None),
        (False, 1, None),
        (True, 0, None),
    ]
