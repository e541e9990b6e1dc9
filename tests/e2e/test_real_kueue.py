"""`fit`, `why` and `check` on the objects that a real Kueue and JobSet wrote, in a real API server."""

import csv

import pytest
import yaml

from lab.control_plane import ControlPlane
from lab.lists import load_file
from tests.running import Gputop
from tests.support import ROOT, conformance_data

NEVER_ADMITTED = {
    "over-max": "maximum capacity (8)",
    "borrow-limit": "maximum capacity (6)",
    "no-lq": "LocalQueue typo doesn't exist",
    "no-cq": "ClusterQueue gone doesn't exist",
    "ns-selector": "doesn't match ClusterQueue selector",
    "uncovered": "memory unavailable",
    "flavor-taints": "untolerated taint",
    "flavor-conflict": "doesn't match node affinity",
    "jobset-stages-queued": "maximum capacity (8)",
    "no-priority-class": "WorkloadPriorityClass typo does not exist",
}
QUEUED = {
    **dict.fromkeys(
        ["exhausted", "preempt-equal", "default-lq", "plain-pod", "pod-group", "deployment", "jobset-queued"],
        "4 more needed",
    ),
    "two-lqs": "8 more needed",
    "no-flavor": "is inactive",
    "cq-drain": "is stopped",
    "strict-fifo": "large is ahead of it",
    "admission-check": "admission check admission-check is Pending",
    "tas-split": "only 1 out of 2",
    "pods-ready-blocked": "until the pods of all admitted jobs are ready",
    "pods-ready-backoff": "Exceeded the PodsReady timeout",
}
# The file, the job, the cause and words of the answer, and `check`'s exit code and finding.
OUTCOMES = {
    **{
        name: ("after", "train", "queued", words, 3, ("job-pending", "warning"))
        for name, words in NEVER_ADMITTED.items()
    },
    **{name: ("after", "train", "queued", words, 3, ("job-pending", "info")) for name, words in QUEUED.items()},
    "two-lqs": ("after", "train-b", "queued", "8 more needed", 3, ("job-pending", "info")),
    "deployment": ("after", "train", "queued", "4 more needed", 3, ("job-partial", "info")),
    "nodes-full": ("after", "train", "full", "0 of 8 GPUs free", 3, None),
    "flavor-no-node": ("after", "train", "no-matching-node", "accel=H100", 3, None),
    "preempt": ("victim", "holder", "queued", "for job preempt/train", 3, ("job-pending", "info")),
    "max-exec": ("after", "train", "deadline", "maximum execution time", 1, ("job-failed", "error")),
    "admission-rejected": ("after", "train", "suspended", "no capacity in zone b", 1, ("job-failed", "error")),
    "group-preempted": ("after", "train", "preempted", "group-preempted/urgent", 1, ("job-failed", "error")),
    "preempted-then-failed": ("after", "train", "preempted", "preempted-then-failed/urgent", 1, None),
    "jobset-failed": ("after", "train", "error", "train-w-1-0", 1, ("job-failed", "error")),
    "jobset-restarted": ("after", "train", "job-restarting", "3 restarts", 0, ("job-restarting", "warning")),
    "jobset-runs": ("done", "train", "none", "Succeeded", 0, None),
}


@pytest.fixture(scope="module")
def cluster(stack, tmp_path_factory):
    """A server of its own, since Kueue's kinds would change the other tests' answers."""
    conformance_data("kueue")
    plane = ControlPlane(tmp_path_factory.mktemp("kueue"), stack, audit=False)
    kinds = ("Workload", "LocalQueue", "ClusterQueue", "ResourceFlavor", "Cohort", "Topology", "WorkloadPriorityClass")
    plane.api.define(("jobset.x-k8s.io/v1alpha2", "JobSet"), *(("kueue.x-k8s.io/v1beta2", kind) for kind in kinds))
    yield plane
    plane.apiserver.stop()


def load(plane, scenario, name):
    """Load one file, and let alice use its namespace as the manual's role does."""
    plane.api.clear()
    load_file(plane.api, conformance_data("kueue") / scenario / f"{name}.json")
    for manifest in yaml.safe_load_all((ROOT / "manifests/namespace-user.yaml").read_text()):
        if manifest["metadata"].get("namespace") == "research":
            plane.api.create(manifest | {"metadata": manifest["metadata"] | {"namespace": scenario}})
    gputop = Gputop(KUBECONFIG=plane.kubeconfig)
    return lambda line, code=None: gputop.json(f"{line} -n {scenario} --source none", code=code)


def answers():
    with open(conformance_data("kueue") / "ANSWERS.tsv") as table:
        return {row["scenario"]: row["starts"] for row in csv.DictReader(table, delimiter="\t")}


def test_fit_is_never_wrong_and_mostly_definite(cluster):
    expected = {name: starts == "yes" for name, starts in answers().items() if starts != "-"}
    of_admin, of_user = {}, {}
    for scenario in expected:
        gputop = load(cluster, scenario, "before")
        line = f"fit -f {conformance_data('kueue') / scenario / 'manifest.json'}"
        of_admin[scenario], of_user[scenario] = gputop(line).json["fits"], gputop(f"{line} --as alice").json["fits"]
    for found in (of_admin, of_user):
        assert [name for name, fits in found.items() if fits not in (None, expected[name])] == []
    assert [name for name, fits in of_admin.items() if fits is None] == ["admission-check"]


@pytest.mark.parametrize("scenario", OUTCOMES)
def test_why_and_check_tell_what_happened(cluster, scenario):
    name, job, cause, words, code, finding = OUTCOMES[scenario]
    gputop = load(cluster, scenario, name)
    (item,) = gputop(f"why {job}", code=0).items
    assert item["cause"] == cause and words in item["summary"]
    report = gputop(f"check {job}", code=code)
    if scenario != "preempted-then-failed":
        assert [(found["id"], found["severity"]) for found in report.items] == ([finding] if finding else [])
        assert code == 0 or report.json["explanation"]["cause"] == cause


@pytest.mark.parametrize(
    ("scenario", "words"), [("nodes-full", "No node has 4 free GPUs"), ("strict-fifo", "large is ahead")]
)
def test_a_namespaces_user_gets_a_real_answer(cluster, scenario, words):
    assert words in load(cluster, scenario, "after")("why train --as alice", code=0).items[0]["summary"]
