"""Pods that have a node, and do not start."""

import pytest

from kubectl_gputop.demo import objects
from tests.support import HOUR, MINUTE, ago, gpu, pick, pod, pytorch, waiting
from tests.unit.rules.kit import findings, ids

COMMAND = "check -n a --skip metrics-missing"
REJECTION = "Pod was rejected: Allocate failed due to no healthy devices present"


def rejected(job, name, seconds_ago):
    manifest = pod(f"a/{name}", 1, age=seconds_ago, owner=job)
    manifest["status"] = {
        "phase": "Failed",
        "reason": "UnexpectedAdmissionError",
        "message": REJECTION,
        "startTime": objects.stamp(ago(seconds_ago)),
    }
    return manifest


def initializing(manifest):
    manifest["spec"]["initContainers"] = [{"name": "wait", "image": "busybox"}]
    manifest["status"]["initContainerStatuses"] = [{"name": "wait", "state": {"running": {}}}]
    return waiting(manifest, "PodInitializing")


@pytest.mark.parametrize(("seconds", "expected"), [(599, []), (600, [("job-not-starting", "warning")])])
def test_a_pod_has_ten_minutes_to_start(check, seconds, expected):
    creating = waiting(pod("a/train", 1, age=seconds), "ContainerCreating")
    assert findings(check([creating], command=COMMAND)) == expected


def test_the_pod_that_does_not_start_is_blamed_and_not_those_that_wait_for_it(check):
    job, master, first, second = pytorch("a/train", 1, ["n1", "n2", "n3"], age=3 * HOUR)
    cluster = [job, master, initializing(first), waiting(second, "ContainerCreating")]
    (finding,) = check(cluster, gpu("a/train-master-0", duty=0), COMMAND).items
    assert pick(finding, "id", "pod", "node") == ("job-not-starting", "train-worker-1", "n3")
    assert "is in ContainerCreating (1 more pods too): back-off" in finding["message"]


def test_an_init_container_may_wait_for_a_pod_without_a_node(check):
    job, master, worker = pytorch("a/train", 1, [None, "n1"], age=HOUR)
    assert ids(check([job, master, initializing(worker)], command=COMMAND)) == ["job-partial"]


def test_an_image_that_cannot_be_pulled_stays_a_crash_loop(check):
    cluster = [waiting(pod("a/train", 1, age=HOUR), "ImagePullBackOff")]
    assert ids(check(cluster, command=COMMAND)) == ["job-crash-loop"]
    assert ids(check(cluster, command="check -n a --only job-not-starting")) == ["job-not-starting"]


@pytest.mark.parametrize("has_replacement", [False, True])
@pytest.mark.parametrize(("minutes", "expected"), [(9, []), (11, ["job-not-starting"])])
def test_replacing_a_rejected_pod_does_not_restart_the_clock(check, minutes, expected, has_replacement):
    job = objects.batch_job("a/train", 1, ago(minutes * MINUTE))
    cluster = [job, rejected(job, "first", minutes * MINUTE), rejected(job, "second", 20)]
    cluster += [waiting(pod("a/third", 1, age=5, owner=job), "ContainerCreating")] * has_replacement
    result = check(cluster, command=COMMAND)
    assert ids(result) == expected
    assert all(REJECTION in finding["message"] for finding in result.items)


def test_a_replacement_that_starts_ends_it(check):
    job = objects.batch_job("a/train", 1, ago(HOUR))
    cluster = [job, rejected(job, "first", HOUR), pod("a/second", 1, age=MINUTE, owner=job)]
    assert ids(check(cluster, command=COMMAND)) == []


def test_a_pod_that_ran_and_failed_starts_no_clock(check):
    job = objects.batch_job("a/train", 1, ago(2 * HOUR))
    failed = objects.finish(pod("a/first", 1, age=2 * HOUR, owner=job), ago(HOUR), exit_code=1)
    cluster = [job, failed, waiting(pod("a/second", 1, age=MINUTE, owner=job), "ContainerCreating")]
    assert ids(check(cluster, command=COMMAND)) == []
