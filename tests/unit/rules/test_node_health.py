"""Nodes that a health agent has marked, and nodes on which jobs keep failing."""

import pytest

from kubectl_gputop.demo import objects
from tests.support import DAY, HOUR, ago, gpu, gpus, node, pick, pod
from tests.unit.rules.kit import findings, ids, working

UNUSED = {"duty": 0, "used": 0}
UNHEALTHY, MAINTENANCE = [("node-unhealthy", "error")], [("node-maintenance", "info")]
UPGRADE = "nvidia.com/gpu-driver-upgrade-state"


def marked(condition, status, name="n1", **more):
    manifest = node(name, 2)
    manifest["status"]["conditions"].append(objects.condition(condition, ago(HOUR), status, **more))
    return manifest


@pytest.mark.parametrize(
    ("condition", "status", "reason", "expected"),
    [
        ("AcceleratedHardwareReady", "False", "NvidiaXID79Error", UNHEALTHY),
        ("AcceleratedHardwareReady", "True", "NvidiaGPUIsReady", []),
        ("AcceleratedHardwareReady", "Unknown", "", []),
        ("KernelDeadlock", "True", "DockerHung", UNHEALTHY),
        ("KernelDeadlock", "False", "KernelHasNoDeadlock", []),
        ("DiskPressure", "True", "KubeletHasDiskPressure", UNHEALTHY),
        ("NVLinkStatusInactive", "True", "", UNHEALTHY),
        ("GpuMemWatch", "True", "GpuMemWatchIsNotHealthy", UNHEALTHY),
        ("GpuFutureWatch", "True", "GpuFutureWatchIsNotHealthy", UNHEALTHY),
        ("GPUFallenOffBus", "True", "", UNHEALTHY),
        ("CWActive", "True", "", []),
        ("SysctlChanged", "True", "NodeSysctlChange", []),
        ("XidCriticalError", "True", '{"79":true}', UNHEALTHY),
        ("XidCriticalError", "True", '{"63":true}', []),
        ("VMEventScheduled", "True", "", MAINTENANCE),
        ("CSPMaintenance", "True", "CSPMaintenanceIsNotHealthy", MAINTENANCE),
    ],
)
def test_conditions(check, condition, status, reason, expected):
    assert findings(check([marked(condition, status, reason=reason)], gpus(None, 2, **UNUSED))) == expected


@pytest.mark.parametrize(
    ("key", "value", "expected", "schedulable"),
    [
        ("dgxc.nvidia.com/nvsentinel-state", "quarantined", UNHEALTHY, 0),
        ("sagemaker.amazonaws.com/node-health-status", "Schedulable", [], 2),
        ("sagemaker.amazonaws.com/node-health-status", "UnschedulablePendingReboot", UNHEALTHY, 0),
        ("node.coreweave.cloud/state", "production", [], 2),
        ("node.coreweave.cloud/state", "triage", UNHEALTHY, 0),
        ("cloud.google.com/scheduled-maintenance-time", "1900000000", MAINTENANCE, 2),
        ("metricsexporter.amd.com.gpu.1.state", "unhealthy", UNHEALTHY, 0),
        (UPGRADE, "upgrade-done", [], 2),
        (UPGRADE, "upgrade-required", MAINTENANCE, 2),
        (UPGRADE, "drain-required", MAINTENANCE, 0),
        (UPGRADE, "upgrade-failed", UNHEALTHY, 0),
    ],
)
def test_labels(check, key, value, expected, schedulable):
    cluster = [node(gpus=2, labels={key: value})], gpus(None, 2, **UNUSED)
    assert findings(check(*cluster)) == expected
    assert check(*cluster, "node").json["models"][0]["schedulableGpus"] == schedulable


def test_an_upgrade_explains_missing_gpus(check):
    upgrading = node(gpus=2, labels={UPGRADE: "pod-restart-required"})
    upgrading["status"]["allocatable"][objects.GPU] = "0"
    result = check([upgrading], gpus(None, 2, **UNUSED))
    assert result.code == 0 and "reboot" not in result.out


def test_a_fault_shows_on_the_nodes_devices_and_jobs(check):
    cluster = [marked("StorageReady", "False", reason="XFSSmallAverageClusterSize"), pod("a/train", 1)]
    lines = working("a/train", 1) + gpu(None, 1, **UNUSED)
    assert [finding["id"] for finding in check(cluster, lines, "job -n a").items[0]["findings"]] == ["node-unhealthy"]
    assert pick(check(cluster, lines, "device -A").items[1], "free", "error") == (False, "node unhealthy")
    assert "XFSSmallAverageClusterSize" in check(cluster, lines).items[0]["message"]


@pytest.mark.parametrize(("others", "warnings"), [([], ["node-fault"]), ([node("n2", 2)], [])])
def test_fit_warns_if_the_only_room_is_on_a_node_with_a_fault(over, others, warnings):
    result = over([marked("GpuMemWatch", "True"), *others], "fit --gpus 2 -o json")
    assert result.json["fits"] and [code for code in result.warnings if code == "node-fault"] == warnings


def failed(name, owner, on="n1", age=HOUR, exit_code=1):
    return objects.finish(pod(f"a/{name}", 1, on, age + HOUR, labels={"owner": owner}), ago(age), exit_code)


def cluster_with(*pods):
    return [*(node(f"n{number}", 1) for number in range(1, 5)), *pods]


@pytest.mark.parametrize(
    ("owners", "age", "elsewhere", "is_suspect"),
    [
        ("abc", HOUR, 0, True),
        ("ab", HOUR, 0, False),
        ("aaaaaa", HOUR, 0, False),
        ("abc", DAY + HOUR, 0, False),
        ("abc", HOUR, 2, True),
        ("abc", HOUR, 3, False),
    ],
)
def test_unrelated_jobs_that_fail_on_one_node_far_more_than_on_others(check, owners, age, elsewhere, is_suspect):
    pods = [failed(f"job{number}", owner, age=age) for number, owner in enumerate(owners)]
    pods += [failed(f"far{number}", f"other{number}", f"n{number + 2}") for number in range(elsewhere)]
    pods += [failed(f"good{number}", "x", f"n{number % 3 + 2}", exit_code=0) for number in range(6)]
    assert ("node-suspect" in ids(check(cluster_with(*pods)))) is is_suspect


def test_why_says_that_other_jobs_failed_on_the_node(over):
    cluster = cluster_with(*(failed(f"job{owner}", owner) for owner in "abc"))
    assert "other jobs" in over(cluster, "why joba -n a").out


def test_azures_series_find_their_node_and_the_pod_that_holds_all_of_it(check):
    lines = gpus(None, 2, duty=70, Hostname=None, UUID=None, modelName=None, instance="n1")
    cluster = [node(gpus=2), pod("a/train", 2)]
    assert check(cluster, lines, "job -n a").items[0]["dutyCyclePercent"] == 70
    assert [device["node"] for device in check(cluster, lines, "device -A").items] == ["n1", "n1"]
    assert check([node(gpus=2), pod("a/train", 1)], lines, "job -n a").items[0]["dutyCyclePercent"] is None
