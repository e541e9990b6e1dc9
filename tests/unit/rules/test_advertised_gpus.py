"""Nodes whose resources, labels, annotations and series do not simply agree, and what `node` and `device` show."""

import json

import pytest

from tests.support import MINUTE, XID, custom, gpu, gpus, node, pick, pod, until
from tests.unit.rules.kit import findings, ids

GPU, COUNT = "nvidia.com/gpu", "nvidia.com/gpu.count"
UNUSED = {"duty": 0, "used": 0}
FELL_OFF = {XID: until(5 * MINUTE, 0, 79)}
TIME_SLICED = {COUNT: "2", "nvidia.com/gpu.replicas": "4"}


def test_a_node_whose_capacity_fell_to_zero(check):
    cluster = [node(gpus={GPU: "0"}, labels={COUNT: "8"}), pod("a/p", 2)]
    lines = gpus("a/p", 2) + gpus(None, 6, first=2, **UNUSED)
    assert ids(check(cluster, lines)) == ids(check(cluster, lines, "check -n a")) == ["gpu-missing"]
    result = check(cluster, lines, "node")
    assert pick(result.items[0], "totalGpus", "physicalGpus", "freeGpus") == (0, 8, 0)
    assert check(cluster[:1], gpus(None, 8, **UNUSED), "node").json["models"][0]["freeNodes"] == 0
    assert {pick(row, "free", "error") for row in check(cluster, lines, "device").items} == {(False, "not advertised")}


@pytest.mark.parametrize(
    ("label", "has_gpus"),
    [
        (f"{COUNT}=8", True),
        (f"{COUNT}=0", False),
        ("nvidia.com/gpu.present=true", True),
        ("nvidia.com/gpu.present=false", False),
        ("cloud.google.com/gke-accelerator=nvidia-l4", True),
        ("kubernetes.azure.com/accelerator=nvidia", True),
        ("k8s.amazonaws.com/accelerator=aws-neuron", False),
        ("beta.amd.com/gpu.device-id.74a1=8", True),
        ("feature.node.kubernetes.io/amd-gpu=true", True),
    ],
)
def test_a_label_shows_a_device_plugin_that_never_came_up(over, label, has_gpus):
    items = over([node(gpus=0, labels=dict([label.split("=")]))], "node -o json").items
    assert [finding["id"] for item in items for finding in item["findings"]] == ["gpu-missing"] * has_gpus


@pytest.mark.parametrize(("minutes", "severity"), [(14, "info"), (16, "error")])
def test_series_alone_show_gpus_once_the_node_has_booted(check, minutes, severity):
    assert findings(check([node(gpus=0, age=minutes * MINUTE)], gpu(None, **UNUSED))) == [("gpu-missing", severity)]


@pytest.mark.parametrize(
    ("capacity", "labels", "physical", "expected"),
    [
        (8, {COUNT: "8"}, 8, []),
        (7, {COUNT: "8"}, 8, ["gpu-missing"]),
        (8, {COUNT: "7"}, 7, ["gpu-missing"]),
        (8, TIME_SLICED, 2, []),
        (4, TIME_SLICED, 2, ["gpu-missing"]),
        (8, {"nvidia.com/gpu.replicas": "4"}, 2, []),
        ({"nvidia.com/gpu.shared": "8"}, TIME_SLICED, 2, []),
        ({GPU: "4", "nvidia.com/mig-3g.40gb": "8"}, {COUNT: "8"}, None, []),
        ({"aliyun.com/gpu-mem": "640"}, {COUNT: "8"}, 8, []),
        ({"example.com/gpu-foo": "8"}, {COUNT: "8"}, 8, []),
        (0, {COUNT: "8", "nvidia.com/gpu.workload.config": "vm-passthrough"}, 8, []),
        (0, {COUNT: "8", "nvidia.com/gpu.deploy.device-plugin": "false"}, 8, []),
    ],
)
def test_capacity_against_the_labels(over, capacity, labels, physical, expected):
    (item,) = over([node(gpus=capacity, labels=labels)], "node -o json").items
    assert (item["physicalGpus"], [finding["id"] for finding in item["findings"]]) == (physical, expected)


@pytest.mark.parametrize(("reporting", "expected"), [(2, []), (3, ["gpu-missing"])])
def test_more_cards_report_than_are_advertised(check, reporting, expected):
    assert ids(check([node(gpus=2)], gpus(None, reporting, **UNUSED))) == expected


@pytest.mark.parametrize(("reporting", "expected"), [(2, []), (1, ["gpu-missing"])])
def test_the_cards_of_a_time_sliced_node_must_all_report(check, reporting, expected):
    assert ids(check([node(labels=TIME_SLICED)], gpus(None, reporting, **UNUSED))) == expected


def test_dra_and_passthrough_nodes_pass(check):
    offer = {"driver": "gpu.nvidia.com", "nodeName": "n1", "devices": [{"name": "gpu-0"}]}
    cluster = [
        node(gpus=0, labels={COUNT: "1"}),
        custom("resource.k8s.io/v1", "ResourceSlice", "s", offer),
        node("vms", {"nvidia.com/GA102GL_A10": "2"}),
        pod("a/vm", {"nvidia.com/GA102GL_A10": "1"}, "vms"),
    ]
    result = check(cluster, gpu(None, **UNUSED))
    assert (result.code, ids(result)) == (0, [])


@pytest.mark.parametrize(
    ("name", "held", "warns"),
    [
        ("nvidia.com/a100", [(4, 0)], False),
        ("nvidia.com/A100-SXM4-80GB", [(4, 0)], False),
        ("nvidia.com/GA102GL_A10", [(4, 0)], False),
        ("amd.com/mi300x", [(4, 0)], False),
        ("nvidia.com/a100.shared", [(0, 4)], False),
        ("nvidia.com/GRID_T4-2Q", [(0, 4)], False),
        ("example.com/gpu-foo", [], True),
        ("example.com/a100", [], True),
        ("nvidia.com/a100-memory", [], False),
        ("example.com/gpu-core", [], False),
        ("nvidia.com/GH100_H100_NVSWITCH", [], False),
        ("nvidia.com/hostdev", [], False),
    ],
)
def test_resources_named_like_gpus(over, name, held, warns):
    result = over([pod("a/p", {name: 4})], "job -n a -o json")
    assert [pick(job, "allocatedGpus", "allocatedShares") for job in result.items] == held
    assert (f"--gpu-resource {name}" in result.err, result.json["complete"]) == (warns, not warns)


HEALTH = [True] * 7 + [False]
HAMI = ("hami.io/node-nvidia-register", "hami.io/vgpu-devices-allocated", GPU)
VOLCANO = ("volcano.sh/node-vgpu-register", "volcano.sh/vgpu-ids-new", "volcano.sh/vgpu-number")


def text_register(fields):
    return "".join(f"GPU-n1-{index},10,81920,{fields},{str(health).lower()}:" for index, health in enumerate(HEALTH))


def json_register():
    cards = [{"id": f"GPU-n1-{index}", "count": 10, "type": "NVIDIA A100"} for index in range(8)]
    return json.dumps([card | {"health": True} for card in cards[:7]] + cards[7:])


@pytest.mark.parametrize(
    ("plugin", "register"),
    [(HAMI, text_register("100,NVIDIA-A100,0")), (HAMI, json_register()), (VOLCANO, text_register("NVIDIA-A100"))],
    ids=["hami-text", "hami-json", "volcano"],
)
def test_registered_cards_are_the_gpus(over, plugin, register):
    register_key, allocation_key, resource = plugin
    shared = node(gpus={resource: "80"})
    shared["status"]["allocatable"][resource] = "70"
    shared["metadata"]["annotations"] = {register_key: register}
    limits = {resource: 1, "nvidia.com/gpumem": 3000}
    cluster = [shared] + [
        pod(f"a/p{number}", limits, annotations={allocation_key: f"GPU-n1-{number % 5},NVIDIA,3000,0:;"})
        for number in range(6)
    ]
    (item,) = over(cluster, "node n1 -o json").items
    assert pick(item, "totalGpus", "physicalGpus", "freeGpus", "unhealthyGpus") == (8, 8, 2, 1)
    assert [device["free"] for device in item["devices"]] == [False] * 5 + [True, True, False]
    assert (len(item["devices"][0]["holders"]), item["devices"][7]["error"]) == (2, "unhealthy")
    assert "7 allocatable GPUs" in over(cluster, "check -A --min-gpus 16", code=1).out
    assert over([*cluster, pod("a/unplaced", limits)], "node -o json").items[0]["freeGpus"] is None


@pytest.mark.parametrize("still_reports", [True, False])
def test_a_broken_card_is_not_free(check, cli, still_reports):
    values = UNUSED if still_reports else dict.fromkeys(("duty", "used", "free", "power", "temp"))
    cluster, lines = [node(gpus=2)], gpu(None, **UNUSED) + gpu(None, 1, extra=FELL_OFF, **values)
    devices = check(cluster, lines, "device").items
    assert [pick(device, "free", "error") for device in devices] == [(True, None), (False, "XID 79")]
    result = check(cluster, lines, "node")
    assert result.items[0]["findings"][0]["id"] == "gpu-xid"
    assert pick(result.json["models"][0], "freeNodes", "schedulableGpus") == (0, 1)
    assert "XID 79" in cli("node").out
    assert "0 held, 1 free, 1 unusable" in cli("device").out


@pytest.mark.parametrize(("least", "too_few"), [(3, False), (4, True)])
def test_schedulable_gpus_leave_out_cordoned_nodes_and_broken_cards(check, least, too_few):
    cluster = [node(gpus=4), node("n2", 2, unschedulable=True)]
    lines = gpus(None, 3, **UNUSED) + gpu(None, 3, extra=FELL_OFF, **UNUSED) + gpus(None, 2, "n2", **UNUSED)
    result = check(cluster, lines, f"check -A --only node-not-ready --min-gpus 6 --min-schedulable-gpus {least}")
    assert (result.code, ids(result)) == (int(too_few), ["gpu-missing"] * too_few)


def test_schedulable_gpus_need_the_whole_cluster(over):
    assert "-A" in over([node()], "check -n a --min-schedulable-gpus 1", code=2).err


@pytest.mark.parametrize(
    ("key", "effect", "restricted"),
    [("team", "NoSchedule", True), ("team", "PreferNoSchedule", False), (GPU, "NoSchedule", False)],
)
def test_a_taint_restricts_gpus(over, key, effect, restricted):
    cluster = [node(taints=[{"key": key, "effect": effect}])]
    result = over(cluster, "node -o json")
    assert (result.items[0]["restricted"], result.json["models"][0]["restrictedGpus"]) == (restricted, 8 * restricted)
    assert ("restricted" in over(cluster, "node").out) == restricted
