"""`job` against a real API server."""

import csv
import io
import subprocess

import yaml

from kubectl_gputop.demo import objects
from kubectl_gputop.discovery.api_types import PartialObjectMetadata
from kubectl_gputop.kube import client
from kubectl_gputop.kube.api_discovery import PODS
from kubectl_gputop.kube.kubeconfig import ConnectionFlags
from lab.processes import wait_for
from lab.tools import program
from tests.support import MIB, ago, custom, gpu, gpus, node, pick, pod, pytorch, waiting

COUNTS = ("kind", "status", "requestedGpus", "allocatedGpus")


def test_a_plain_pytorchjob_and_a_bare_pod_are_two_rows(api, prometheus, gputop):
    api.create(node(), *pytorch("nlp/bert", 2, ["n1", "n1"]), pod("nlp/alone", 1), pod("nlp/web", 0))
    prometheus.publish(
        gpus("nlp/bert-master-0", 2, duty=80)
        + gpus("nlp/bert-worker-0", 2, first=2, duty=100)
        + gpu("nlp/alone", 4, duty=7)
    )
    result = gputop("job -n nlp")
    assert [row[:8] for row in result.rows[:3]] == [
        ["NAME", "KIND", "STATUS", "REQUESTED", "ALLOCATED", "DUTY", "AVG-10M", "MEMORY%"],
        ["bert", "PyTorchJob", "Running", "4", "4", "90%", "90%", "75%"],
        ["alone", "Pod", "Running", "1", "1", "7%", "7%", "75%"],
    ]
    assert "Total: 5 GPUs allocated, 5 requested. Samples" in result.out
    assert result.err == ""
    document = gputop.json("-A").json
    assert pick(document, "apiVersion", "kind", "complete", "stale", "warnings") == (
        "gputop/v1",
        "JobList",
        True,
        False,
        [],
    )
    assert pick(document["items"][0], "memoryUsedBytes", "memoryTotalBytes", "reportingGpus", "chiefNode") == (
        240000 * MIB,
        320000 * MIB,
        4,
        "n1",
    )


def test_a_pod_that_pulls_its_image_holds_its_gpus(api, gputop):
    api.create(waiting(pod("nlp/big", 16), "ImagePullBackOff"))
    job = gputop.json("job big -n nlp --source none").items[0]
    assert pick(job, "allocatedGpus", "dutyCyclePercent") == (16, None)
    assert job["instances"][0]["status"] == "ImagePullBackOff"
    assert "ImagePullBackOff" in gputop("-A --source none").out


def test_finished_pods_hold_nothing(api, gputop):
    api.create(objects.finish(pod("nlp/good", 4), ago(60)), objects.finish(pod("nlp/bad", 2), ago(60), exit_code=1))
    assert gputop.json("-A --source none").items == []
    result = gputop.json("-A --all --source none")
    assert [pick(job, *COUNTS) for job in result.items] == [("Pod", "Succeeded", 4, 0), ("Pod", "Failed", 2, 0)]
    assert pick(result.json["totals"], "requestedGpus", "allocatedGpus") == (0, 0)


def test_a_deployment_is_one_row(api, gputop):
    api.create(*objects.deployment("web/serve", 2, ["n1"] * 3, ago(600)))
    assert [pick(job, *COUNTS) for job in gputop.json("-A --source none").items] == [("Deployment", "Running", 6, 6)]


def test_a_job_with_an_unschedulable_worker_is_partial(api, gputop):
    api.create(*pytorch("nlp/half", 8, ["n1", None], why="0/1 nodes are available: 1 Insufficient nvidia.com/gpu."))
    result = gputop.json("-A --source none")
    assert pick(result.items[0], *COUNTS) == ("PyTorchJob", "Partial", 16, 8)
    assert result.json["totals"]["allocatedGpus"] == 8
    assert "Insufficient nvidia.com/gpu" in gputop("-A --source none").out


def test_pods_made_by_the_real_job_controller_and_scheduler(plane, api, gputop):
    spec = {"parallelism": 3, "completions": 3, "completionMode": "Indexed"}
    api.create(node("n1", 8), objects.batch_job("real/sweep", 4, 0, spec))

    def pods():
        return api.call("GET", "/api/v1/namespaces/real/pods")["items"]

    with plane.controllers():
        wait_for(lambda: sum(bool(manifest["status"].get("conditions")) for manifest in pods()) == 3, "the scheduler")
    job = gputop.json("job sweep -n real --source none").items[0]
    for manifest in pods():
        api.delete(f"/api/v1/namespaces/real/pods/{manifest['metadata']['name']}")
    assert pick(job, *COUNTS) == ("Job", "Partial", 12, 8)
    assert "Insufficient nvidia.com/gpu" in job["reason"]
    assert [instance["rank"] for instance in job["instances"]] == [0, 1, 2]


def test_an_unknown_owner_is_followed_to_its_top(api, gputop):
    top = custom("example.org/v1", "Experiment", "lab/study", labels={"team": "a"})
    trial = custom("example.org/v1", "Experiment", "lab/trial", owner=top)
    gone = custom("missing.example.org/v1", "Ghost", "lab/ghost")
    api.create(top, trial, pod("lab/one", 2, owner=trial), pod("lab/two", 1, owner=gone))
    assert gputop("-A -o name --source none").out == "experiment.example.org/study\nghost.missing.example.org/ghost\n"
    assert list(gputop.json("-A -l team=a --source none").named) == ["study"]


def test_instances_show_devices_in_numeric_order_and_keep_their_row_without_samples(api, prometheus, gputop):
    api.create(*pytorch("nlp/wide", 12, ["n1", "n2"]))
    prometheus.publish(gpus("nlp/wide-master-0", 12, duty=50, power=311.4, temp=55))
    rows = gputop("job wide -n nlp --no-headers").rows
    assert [row[4] for row in rows] == [*map(str, range(12)), "N/A"]
    assert " ".join(rows[0]) == "wide-master-0 0 Running n1 0 50% 50% 58.6/78.1GiB 311W 55C"
    assert rows[-1] == ["wide-worker-0", "1", "Running", "n2", *["N/A"] * 6]
    assert "50% (12/24)" in gputop("job -n nlp").out
    assert [instance["name"] for instance in gputop.json("job wide -n nlp -i wide-worker-0").items[0]["instances"]] == [
        "wide-worker-0"
    ]


def test_every_format_carries_the_same_job(api, gputop):
    api.create(*pytorch("nlp/bert", 2, ["n1", "n1"]))
    item = gputop.json("-A --source none").items[0]
    assert yaml.safe_load(gputop("-A -o yaml --source none").out)["items"] == [item]
    (record,) = csv.DictReader(io.StringIO(gputop("-A -o csv --source none").out))
    assert pick(record, "name", "requestedGpus", "dutyCyclePercent") == ("bert", "4", "")
    assert objects.node_address("n1") in gputop("-A -o wide --source none").out


def test_unknown_names_exit_1_with_near_ones(api, gputop):
    api.create(*pytorch("nlp/bert", 2, ["n1", "n1"]))
    assert "Did you mean bert?" in gputop("job bret -n nlp --source none", code=1).err
    assert "bert-worker-0" in gputop("job bert -n nlp -i bert-wroker-0 --source none", code=1).err


def test_instance_status_is_the_one_that_kubectl_shows(plane, api, gputop):
    top = custom("example.org/v1", "Experiment", "lab/states")
    pods = [pod(f"lab/p{n}", 1, owner=top) for n in range(8)]
    waiting(pods[0], "CrashLoopBackOff", "Running")
    waiting(pods[1], "ContainerCreating")
    pods[2], pods[3] = objects.finish(pods[2], ago(5)), objects.finish(pods[3], ago(5), exit_code=2)
    pods[4]["status"] = {"phase": "Failed", "reason": "Evicted"}
    for manifest, state in ((pods[5], {"running": {}}), (pods[6], {"terminated": {"exitCode": 3}})):
        manifest["spec"]["initContainers"] = [{"name": "init", "image": "x"}]
        init = {"name": "init", "image": "x", "imageID": "", "ready": False, "restartCount": 0, "state": state}
        waiting(manifest, "PodInitializing")["status"]["initContainerStatuses"] = [init]
    api.create(top, *pods)
    api.call("DELETE", api.path(pods[7]))
    command = [program("kubectl"), "get", "pods", "-n", "lab", "--no-headers"]
    theirs = [
        line.split()[2] for line in subprocess.check_output(command, env=gputop.environment({}), text=True).splitlines()
    ]
    assert len(set(theirs)) == 8
    assert [
        instance["status"] for instance in gputop.json("job states -n lab --source none").items[0]["instances"]
    ] == theirs


def test_healthy_jobs_cost_no_requests_of_their_own(plane, api, prometheus, gputop):
    def requests_for(jobs):
        api.create(
            *(manifest for n in jobs for manifest in pytorch(f"a/job-{n}", 1, [f"n{n}"])),
            *(node(f"n{n}", 1) for n in jobs),
        )
        prometheus.publish([line for n in range(jobs.stop) for line in gpu(f"a/job-{n}-master-0", host=f"n{n}")])
        gputop("-A")
        counts = []
        for line in ("-A", "job job-0 -n a", "check -A", "node", "idle -A"):
            before = len(plane.requests())
            gputop(line)
            counts.append(len(plane.requests()) - before)
        return counts

    assert requests_for(range(6)) == requests_for(range(6, 60))


def test_a_list_of_many_pages_is_whole_and_asks_for_each_page_once(plane, api, monkeypatch):
    api.create(*(pod(f"a/pod-{n}", 1) for n in range(11)))
    monkeypatch.setattr(client, "PAGE_SIZE", 2)
    before = len(plane.requests())
    connected = client.connect(ConnectionFlags(kubeconfig=str(plane.kubeconfig)), 30)
    names = connected.list(PODS, "a", PartialObjectMetadata, lambda item: item.metadata.name).items
    assert names == sorted(f"pod-{n}" for n in range(11))
    assert len(plane.requests()) - before == 6
