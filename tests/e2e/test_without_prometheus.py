"""The exporters through the real pod proxy, and nvidia-smi through the real exec."""

import csv
import uuid

import pytest

from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.analysis.snapshot import SnapshotRequest
from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.collect.informer_factory import InformerFactory
from kubectl_gputop.collect.sources import ScrapeSource
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.kube.client import connect
from kubectl_gputop.kube.kubeconfig import ConnectionFlags
from lab.kubelet import serve_exec
from lab.monitoring import expose, serve_pages
from lab.processes import free_port
from lab.series import page
from lab.smi import Card, as_xml
from tests.support import MIB, XID, gpu, gpus, node, pick, pod


def exporter_pod(host, address):
    manifest = pod(f"gpu-operator/dcgm-{host}", 0, host, labels={"app": "nvidia-dcgm-exporter"})
    manifest["spec"]["containers"][0]["ports"] = [{"name": "metrics", "containerPort": 9400}]
    manifest["status"] |= {"podIP": address, "podIPs": [{"ip": address}]}
    return manifest


@pytest.fixture
def exporter(plane, api, cleanup):
    """Puts an exporter pod on a node. The list that it gives back has an entry for each read of its page."""

    def add(host, lines, extra=""):
        reads, address = [], f"192.0.2.{91 + int(host[1:])}"
        port = serve_pages(lambda path: reads.append(path) or page(lines) + extra, cleanup) if lines else free_port()
        plane.routes[f"{address}:9400"] = port
        api.create(exporter_pod(host, address))
        return reads

    return add


def test_exporters_are_the_fallback_and_only_the_touched_nodes_are_read(api, exporter, gputop, tmp_path):
    api.create(node("n1", 2), node("n2", 1), pod("a/one", 2, "n1"), pod("a/two", 1, "n2"))
    exporter("n1", gpus("a/one", 2, duty=64, Hostname="its-own-pod", pci_bus_id="00000000:3b:00.0"))
    second = exporter("n2", gpu("a/two", host="n2", extra={XID: 79}))
    result = gputop.json("job one -n a")
    assert pick(result.items[0], "dutyCyclePercent", "memoryUsedBytes") == (64, 120000 * MIB)
    assert (result.json["metrics"]["source"], result.warnings) == ("exporter", [])
    buses = gputop("device --node n1 -o pci-map --log", tmp_path / "log").json
    assert buses == {"n1": {"GPU-n1-0": "0000:3B:00.0", "GPU-n1-1": "0000:3B:00.0"}}
    assert [pick(row, "holder", "dutyCyclePercent") for row in csv.DictReader((tmp_path / "log").open())] == [
        ("a/one", "64")
    ] * 2
    assert second == []
    check = gputop.json("check -A")
    assert [pick(finding, "id", "severity") for finding in check.items] == [("gpu-xid", "warning")]
    assert {rule["id"]: rule["status"] for rule in check.json["checks"]}["job-idle"] == "skipped"
    gputop("check -A --only gpu-xid", code=3)
    gputop("idle -A", code=3)
    gputop("doctor -A")


def test_the_fallback_reads_50_nodes_and_leaves_more_to_an_explicit_flag(plane, api, gputop, cleanup):
    reads, address = [], "192.0.2.91"

    def page_of_a_new_gpu(path):
        reads.append(path)
        return page(gpu(duty=64, UUID=f"GPU-{uuid.uuid4()}"))

    def duties(result):
        return [item["dutyCyclePercent"] for item in result.items]

    plane.routes[f"{address}:9400"] = serve_pages(page_of_a_new_gpu, cleanup)
    for number in range(50):
        api.create(node(f"n{number}", 1), exporter_pod(f"n{number}", address))
    assert duties(gputop.json("node")) == [64] * 50

    api.create(node("n50", 1), exporter_pod("n50", address))
    reads.clear()
    result = gputop.json("node")
    assert (duties(result), reads, result.json["complete"]) == ([None] * 51, [], False)
    assert "51 nodes" in result.err and "--source exporter" in result.err
    assert duties(gputop.json("node --source exporter")) == [64] * 51


def test_a_dead_exporter_or_a_bad_line_costs_only_its_own_part(api, exporter, gputop):
    api.create(node("n1", 1), node("n2", 1), pod("a/one", 1, "n1"), pod("a/two", 1, "n2"))
    exporter("n1", gpu("a/one"), extra='DCGM_FI_DEV_GPU_UTIL{gpu="9} nonsense\n')
    exporter("n2", None)
    result = gputop.json("-A --source exporter")
    assert [job["dutyCyclePercent"] for job in result.items] == [90, None]
    assert result.warnings == ["exporters-failed", "metrics-partial"]


def test_a_broken_prometheus_is_not_hidden_by_the_fallback(plane, api, exporter, gputop):
    api.create(node(gpus=1), pod("a/one", 1))
    exporter("n1", gpu("a/one"))
    expose(plane, "monitoring/prometheus-k8s", free_port())
    assert gputop.json("check -A", code=3).warnings == ["prometheus-failed"]


def test_what_a_live_view_has_seen_is_its_history(api, exporter, gputop):
    api.create(pod("a/one", 1))
    exporter("n1", gpu("a/one", duty=0))
    with gputop.live("idle -n a --for 4s --source exporter") as frames:
        assert frames.until(lambda frame: True).items == []
        assert 4 <= frames.until(lambda frame: frame.items).items[0]["idleSeconds"] < 100
        api.delete("/api/v1/namespaces/gpu-operator/pods/dcgm-n1")
        assert frames.until(lambda frame: frame.json["stale"]).items


def test_a_user_of_one_namespace_is_pointed_to_exec_and_it_works(plane, api, prometheus, grant, gputop, cleanup):
    answers = {
        "a/one/main": (0, as_xml([Card(0, duty=10), Card(1, duty=30)])),
        "a/broken/main": (18, "Failed to initialize NVML: Unknown Error\n"),
        "a/privileged/main": (0, as_xml([Card(n) for n in range(8)])),
    }
    api.create(node(), pod("a/one", 2), pod("a/broken", 1), pod("a/privileged", 1))
    serve_exec(plane, "n1", answers.__getitem__, cleanup)
    grant("alice", ["pods"], namespace="a")
    alice = {"KUBECONFIG": plane.write_kubeconfig("alice", "a")}

    result = gputop("job one", **alice)
    assert "2 GPUs allocated" in result.out
    assert "services/proxy" in result.err and "`kubectl gputop job one -n a --source exec`" in result.err
    assert "pods/exec" in gputop("job one --source exec", **alice).err

    grant("alice", ["pods/exec"], ["get", "create"], namespace="a")
    devices = gputop.json("job one --source exec", **alice).items[0]["instances"][0]["devices"]
    assert [pick(device, "uuid", "dutyCyclePercent") for device in devices] == [(Card(0).uuid, 10), (Card(1).uuid, 30)]
    result = gputop.json("job --source exec", **alice)
    assert {name: job["dutyCyclePercent"] for name, job in result.named.items()} == {
        "one": 20,
        "broken": None,
        "privileged": None,
    }
    assert "Failed to initialize NVML" in result.err
    assert "sees 8 GPUs" in gputop("job privileged --source exec", **alice).err


def test_a_name_that_does_not_exist_is_no_failure_of_the_source(plane, api):
    api.create(node(gpus=1), pod("a/one", 1))
    client = connect(ConnectionFlags(kubeconfig=str(plane.kubeconfig)), 30)
    for selection in (Selection(namespace="a", job_name="later"), Selection(node_names=("later",), with_nodes=True)):
        factory = InformerFactory(client)
        with Collector(
            factory, ScrapeSource(factory), SnapshotRequest(selection=selection), GpuResources(())
        ) as collector:
            snapshot = collector.snapshot()
        assert (snapshot.metrics.error, snapshot.warnings) == (None, ())
