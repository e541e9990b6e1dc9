"""Bare pods that a platform groups, and Volcano's way to suspend a job."""

import pytest

from kubectl_gputop.demo import objects
from kubectl_gputop.discovery.api_types import Unstructured
from kubectl_gputop.discovery.pod_groups import GROUP_LABELS
from kubectl_gputop.discovery.states import volcano_job
from tests.support import HOUR, MINUTE, ago, gpu, pick, pod
from tests.unit.rules.kit import ids

KUEUE = {"kueue.x-k8s.io/pod-group-name": "team"}
NAMES = ("first", "second", "third")


def group(**meta):
    return [pod(f"a/{name}", 1, **meta) for name in NAMES]


@pytest.mark.parametrize(
    "meta",
    [*({"labels": {key: "team"}} for key in GROUP_LABELS), {"annotations": {"scheduling.k8s.io/group-name": "team"}}],
)
def test_a_group_is_one_job_that_can_have_a_straggler(check, meta):
    lines = gpu("a/first") + gpu("a/second", 1) + gpu("a/third", 2, duty=30)
    (job,) = check(group(**meta), lines, "job -n a").items
    assert pick(job, "name", "kind", "uid", "allocatedGpus", "status") == ("team", "PodGroup", None, 3, "Running")
    assert [pick(finding, "id", "pod") for finding in job["findings"]] == [("job-straggler", "third")]


@pytest.mark.parametrize("name", ["team", "podgroup/team", "second", "pod/second"])
def test_a_group_is_found_by_its_name_and_by_each_pods(check, name):
    assert [job["name"] for job in check(group(labels=KUEUE), command=f"job {name} -n a").items] == ["team"]


def test_groups_of_one_name_in_two_namespaces_stay_apart(check):
    cluster = [pod("a/first", 1, labels=KUEUE), pod("b/first", 2, labels=KUEUE)]
    jobs = check(cluster, command="job -A").items
    assert [pick(job, "namespace", "allocatedGpus") for job in jobs] == [("b", 2), ("a", 1)]


def test_a_controller_counts_before_a_label(check):
    job = objects.batch_job("a/train", 1, ago(HOUR))
    assert check([job, *group(owner=job, labels=KUEUE)], command="job -n a").items[0]["kind"] == "Job"


def test_skypilots_head_has_rank_0_and_is_judged_as_a_worker(check):
    cluster = [
        pod(f"a/sky-{name}", 1, labels={"skypilot-cluster-name": "sky", "skypilot-head-node": head})
        for name, head in [("worker1", "0"), ("head", "1")]
    ]
    lines = gpu("a/sky-head", duty=0) + gpu("a/sky-worker1", 1)
    instances = check(cluster, lines, "job sky -n a").items[0]["instances"]
    assert [pick(instance, "name", "rank") for instance in instances] == [("sky-head", 0), ("sky-worker1", 1)]
    assert ids(check(cluster, lines, "check -n a")) == ["job-partly-idle"]


@pytest.mark.parametrize(("second_started", "status"), [(2 * HOUR, "Failed"), (30 * MINUTE, "Succeeded")])
def test_a_group_has_failed_unless_its_failed_pod_was_replaced(check, second_started, status):
    failed = objects.finish(pod("a/first", 1, labels=KUEUE), ago(HOUR), exit_code=1)
    succeeded = objects.finish(pod("a/second", 1, age=second_started, labels=KUEUE), ago(MINUTE))
    assert check([failed, succeeded], command="job team -n a").items[0]["status"] == status


@pytest.mark.parametrize(
    ("phase", "failed_pods", "status"),
    [("Aborted", 0, "Suspended"), ("Aborting", 0, "Suspended"), ("Aborted", 1, "Failed"), ("Terminated", 0, "Failed")],
)
def test_an_aborted_volcano_job_is_suspended_unless_a_pod_failed(phase, failed_pods, status):
    assert volcano_job(Unstructured(status={"state": {"phase": phase}, "failed": failed_pods})).status == status
