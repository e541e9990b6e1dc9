"""Series to numbers, on Prometheus and on VictoriaMetrics."""

import math

from kubectl_gputop.demo import objects
from lab.series import Line
from tests.support import ENGINE, FREE, MIB, POWER, TEMP, USED, UTIL, ago, gpu, gpus, labels_of, node, pick, pod, until

GIB = 1024 * MIB
USAGE = ("dutyCyclePercent", "memoryUsedBytes", "memoryTotalBytes")


def series(labels, **values):
    return [Line(metric, labels, value) for metric, value in values.items()]


def usage(result):
    return {name: pick(job, *USAGE) for name, job in result.named.items()}


def duties(result):
    return {name: job["dutyCyclePercent"] for name, job in result.named.items()}


def test_exported_labels_name_the_workload_and_a_free_gpu_has_no_holder(api, store, gputop):
    api.create(node(gpus=2), pod("a/train", 1))
    store.publish(gpu("a/train", 0, duty=88) + gpu(None, 1, duty=0))
    assert duties(gputop.json("-n a")) == {"train": 88}
    held, free = gputop.json("device").items
    assert held["holders"] == [{"namespace": "a", "pod": "train", "job": "train", "user": None}]
    assert pick(free, "holders", "free", "dutyCyclePercent") == ([], True, 0)


def test_without_pod_labels_usage_is_unknown_and_the_node_is_the_exporter_pods(api, store, gputop):
    api.create(node(gpus=2), pod("a/train", 1), pod("gpu-operator/dcgm-exporter-abc", 0))
    store.publish(plain=gpu(None, duty=88, Hostname="dcgm-exporter-abc", pod="", namespace=""))
    for scope in ("-A", "-n a"):
        result = gputop.json(scope)
        assert (duties(result), result.warnings) == ({"train": None}, ["no-pod-labels"])
    assert [pick(device, "node", "dutyCyclePercent", "free") for device in gputop.json("device").items] == [
        ("n1", 88, None),
        ("n1", None, False),
    ]


def test_a_finished_pods_lingering_series_counts_for_nothing(api, store, gputop):
    api.create(node(gpus=1), objects.finish(pod("a/done", 1), ago(30)))
    store.publish(gpu("a/done", duty=0))
    assert pick(gputop.json("-A --all").items[0], "allocatedGpus", "dutyCyclePercent", "reportingGpus") == (0, None, 0)
    assert gputop.json("device").items[0]["holders"] == []


def test_shared_devices_in_all_three_shapes(api, store, gputop):
    sliced = {"nvidia.com/gpu.sharing-strategy": "time-slicing"}
    api.create(*(node(name, 4, labels=sliced) for name in ("n1", "n2", "n3")))
    api.create(*(pod(f"a/{shape}{n}", 1, host) for shape, host in (("one", "n1"), ("copy", "n2")) for n in range(3)))
    parts = api.create(pod("a/part0", 1, "n3"), pod("b/part1", 1, "n3"))
    lines = gpu("a/one0", duty=None, extra={ENGINE: 0.714}) + gpu(None, host="n3", duty=70, used=3000, free=5000)
    for n in range(3):
        lines += gpu(f"a/copy{n}", host="n2", duty=None, extra={ENGINE: 0.714}, vgpu=str(n))
    for manifest, holder, duty, used in zip(parts, ("a/part0", "b/part1"), (50, 20), (1000, 2000), strict=True):
        lines += gpu(
            holder, host="n3", duty=duty, used=used, free=5000, vgpu=holder[-1], pod_uid=manifest["metadata"]["uid"]
        )
    store.publish(lines)
    for scope in ("-A", "-n a"):
        result = gputop.json(scope)
        assert [duties(result)[name] for name in ("one0", "one1", "one2", "copy0", "copy2")] == [
            71.4,
            None,
            None,
            71.4,
            71.4,
        ]
        assert usage(result)["part0"] == (50, 1000 * MIB, 8000 * MIB)
        assert result.warnings == []
    devices = gputop.json("device").items
    assert [(*pick(device, "dutyCyclePercent", "shared"), len(device["holders"])) for device in devices] == [
        (71.4, True, 1),
        (71.4, True, 3),
        (70, True, 2),
    ]


def test_every_dialect_in_one_cluster(api, store, gputop):
    names = ("old", "new", "percent", "ancient", "arena", "gke", "amd", "amdprefix", "hami", "hamilegacy")
    api.create(*(pod(f"a/{name}", 1, name) for name in names))
    renamed = gpu("a/old", host="old", duty=97, used=1024, free=3000, extra={"DCGM_FI_DEV_FB_RESERVED": 72})
    for name, ratio in (("new", 0.97), ("percent", 97)):
        renamed += series(
            labels_of(f"a/{name}", host=name, Hostname=None, hostname=name),
            DCGM_FI_DEV_GPU_UTIL_RATIO=ratio,
            DCGM_FI_DEV_FB_USED_BYTES=GIB,
            DCGM_FI_DEV_FB_CAPACITY_BYTES=4 * GIB,
        )
    renamed += series(
        {"pod_name": "ancient", "pod_namespace": "a", "uuid": "GPU-1", "gpu": "0"},
        dcgm_gpu_utilization=97,
        dcgm_fb_used=1024,
        dcgm_fb_free=3072,
    )
    renamed += series(
        {"pod_name": "arena", "namespace_name": "a", "uuid": "GPU-2", "minor_number": "0", "node_name": "arena"},
        nvidia_gpu_duty_cycle=97,
        nvidia_gpu_memory_used_bytes=GIB,
        nvidia_gpu_memory_total_bytes=4 * GIB,
    )
    plain = series(
        {"pod": "gke", "namespace": "a", "accelerator_id": "GPU-3"},
        duty_cycle=97,
        memory_used=GIB,
        memory_total=4 * GIB,
    )
    plain += series({"pod": "gke", "namespace": "a"}, memory_used=5)
    for name, prefix in (("amd", ""), ("amdprefix", "amd_")):
        labels = {
            "pod": name,
            "namespace": "a",
            "gpu_id": "0",
            "gpu_partition_id": "0",
            "serial_number": name,
            "hostname": name,
        }
        plain += series(
            labels, **{f"{prefix}gpu_gfx_activity": 97, f"{prefix}gpu_used_vram": 1024, f"{prefix}gpu_total_vram": 4096}
        )
    renamed += series(
        {"pod": "hami", "namespace": "a", "device_uuid": "GPU-4"},
        hami_container_device_utilization_ratio=97,
        hami_vgpu_memory_used_bytes=GIB,
        hami_vgpu_memory_limit_bytes=4 * GIB,
    )
    plain += series(
        {"podname": "hamilegacy", "podnamespace": "a", "deviceuuid": "GPU-5"},
        Device_utilization_desc_of_container=97,
        vGPU_device_memory_usage_in_bytes=GIB,
        vGPU_device_memory_limit_in_bytes=4 * GIB,
    )
    store.publish(renamed, plain)
    for scope in ("-A", "-n a", f"-n a --prometheus-url {store.url}"):
        assert usage(gputop.json(scope)) == dict.fromkeys(names, (97, GIB, 4 * GIB))


def test_utilisation_wins_over_a_stuck_engine_metric(api, store, gputop):
    api.create(pod("a/train", 1))
    store.publish(gpu("a/train", duty=100, power=600, extra={ENGINE: 0}))
    assert duties(gputop.json("-A")) == {"train": 100}


def test_mig_slices_are_rows_of_their_own(api, store, gputop):
    slices = {"nvidia.com/mig-1g.10gb": "2"}
    api.create(
        node("n1", slices),
        node("n2", slices),
        pod("a/old", slices),
        pod("a/new", {"nvidia.com/mig-1g.10gb": "1"}, "n2"),
    )
    lines = []
    for instance, engine, util in (("7", 0.8, 0), ("10", 0, None)):
        lines += gpu(
            "a/old", duty=util, used=100, free=900, extra={ENGINE: engine}, GPU_I_ID=instance, GPU_I_PROFILE="1g.10gb"
        )
    lines += series(labels_of("a/new", host="n2", GPU_I_ID="3"), DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO=1.02)
    lines += series(labels_of(None, host="n2"), DCGM_FI_DEV_BOARD_POWER_WATTS=222)
    store.publish(lines)
    keys = ("migInstance", "dutyCyclePercent", "powerWatts")
    assert [pick(device, *keys) for device in gputop.json("device").items] == [
        (7, 80, 500),
        (10, 0, 500),
        (3, 100, 222),
    ]
    assert pick(gputop.json("job new -n a").items[0]["instances"][0]["devices"][0], *keys) == (3, 100, 222)
    assert pick(gputop.json("job old -n a").items[0], "dutyCyclePercent", "allocatedGpus", "allocatedShares") == (
        40,
        0,
        2,
    )


def test_blank_and_impossible_samples_are_unknown(api, store, gputop):
    bad = (math.nan, 2147483632, 9223372036854775792, -1, 808334905000000, "+Inf")
    api.create(pod("a/train", len(bad) + 1))
    store.publish(
        [
            line
            for n, value in enumerate(bad)
            for line in gpu("a/train", n, duty=value, used=value, power=value, temp=value)
        ]
        + gpu("a/train", len(bad), duty=40)
    )
    job = gputop.json("job train -n a").items[0]
    assert pick(job, "dutyCyclePercent", "reportingGpus", "memoryUsedBytes") == (40, 1, 60000 * MIB)
    keys = ("dutyCyclePercent", "memoryUsedBytes", "powerWatts", "temperatureCelsius")
    assert {pick(device, *keys) for device in job["instances"][0]["devices"][:-1]} == {(None,) * 4}


def test_duplicates_equal_names_and_recreated_pods(api, store, gputop):
    api.create(
        pod("a/twice", 2),
        pod("a/same", 1, "n2"),
        pod("b/same", 1, "n3"),
        pod("a/reborn", 1, "n4", age=40),
        pod("a/moved", 1, "n5"),
    )
    twice = gpus("a/twice", 2, duty=60)
    behind = [Line(line.metric, line.labels | {"prometheus_replica": "b"}, until(50, 99, None)) for line in twice]
    before = [
        Line(metric, labels_of("a/reborn", host="n4"), until(50, 99, None))
        for metric in (UTIL, USED, FREE, POWER, TEMP)
    ]
    others = (
        gpu("a/same", host="n2", duty=10) + gpu("b/same", host="n3", duty=20) + gpu("a/moved", 5, host="n1", duty=99)
    )
    store.publish(twice + behind + before + others, twice, history=300)
    result = gputop.json("-A")
    found = {(job["namespace"], job["name"]): job["dutyCyclePercent"] for job in result.items}
    assert found == {
        ("a", "twice"): 60,
        ("a", "same"): 10,
        ("b", "same"): 20,
        ("a", "reborn"): None,
        ("a", "moved"): None,
    }
    assert pick(result.named["twice"], "reportingGpus", "memoryUsedBytes") == (2, 120000 * MIB)


def test_a_store_of_several_clusters_warns_until_it_is_narrowed(api, store, gputop):
    api.create(node(gpus=1), pod("a/train", 1))
    store.publish(gpu("a/train", duty=10, cluster="east") + gpu("a/train", duty=90, cluster="west", UUID="GPU-west"))
    mixed = gputop.json("-A")
    assert (duties(mixed), mixed.warnings) == ({"train": None}, ["several-clusters"])
    narrowed = gputop.json("-A --prometheus-selector", 'cluster="west"')
    assert (duties(narrowed), narrowed.warnings) == ({"train": 90}, [])


def test_the_age_is_the_scrapes(api, store, gputop):
    api.create(pod("a/train", 1))
    store.publish([Line(UTIL, labels_of("a/train"), until(50, 77, None))], history=600, step=60)
    result = gputop.json("-A")
    assert duties(result) == {"train": 77}
    assert 60 <= result.json["metrics"]["sampleAgeSeconds"] < 120


def test_samples_older_than_two_minutes_are_not_shown(api, prometheus, gputop):
    api.create(pod("a/train", 1))
    prometheus.publish([Line(UTIL, labels_of("a/train"), until(150, 77, None))], history=600)
    result = gputop.json("-A")
    assert (duties(result), result.warnings, result.json["stale"]) == ({"train": None}, ["metrics-stale"], True)


def test_total_memory_includes_each_models_own_reserve(api, store, gputop):
    reserved = "DCGM_FI_DEV_FB_RESERVED"
    api.create(pod("a/same", 2), pod("a/other", 1))
    lines = gpus("a/same", 2, used=10, free=80, extra={reserved: 10})
    store.publish(lines + gpu("a/other", 2, used=10, free=30, extra={reserved: 5}, modelName="NVIDIA L4"))
    for scope in ("-A", "-n a"):
        assert [job["memoryTotalBytes"] for job in gputop.json(scope).items] == [200 * MIB, 45 * MIB]


def test_neither_an_admin_claim_nor_a_single_part_makes_a_gpu_shared(api, prometheus, gputop):
    request = {"name": "gpus", "exactly": {"deviceClassName": "gpu.nvidia.com", "allocationMode": "All"}}
    request["exactly"]["adminAccess"] = True
    admin = pod("dra-admin/validator", 0)
    admin["spec"]["resourceClaims"] = [{"name": "all", "resourceClaimName": "all"}]
    metadata = {"name": "dra-admin", "labels": {"resource.kubernetes.io/admin-access": "true"}}
    api.call("POST", "/api/v1/namespaces", {"metadata": metadata})
    claim = objects.make(
        "resource.k8s.io/v1", "ResourceClaim", "dra-admin/all", 0, spec={"devices": {"requests": [request]}}
    )
    *_, alone = api.create(node("n1", 1), node("n2", 1), claim, admin, pod("a/watched", 1), pod("a/alone", 1, "n2"))
    lines = gpu("a/watched") + gpu("dra-admin/validator") + gpu(None, host="n2", duty=100, used=3000, free=5000)
    prometheus.publish(
        lines + gpu("a/alone", host="n2", duty=0, used=2500, free=5000, pod_uid=alone["metadata"]["uid"])
    )
    keys = ("shared", "dutyCyclePercent", "memoryTotalBytes")
    expected = [(False, 90, 80000 * MIB), (False, 100, 8000 * MIB)]
    assert [pick(device, *keys) for device in gputop.json("device").items] == expected
    assert pick(gputop.json("job alone -n a").items[0]["instances"][0]["devices"][0], *keys) == expected[1]
