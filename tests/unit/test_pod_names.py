"""Which job a pod's name belongs to."""

import pytest

from kubectl_gputop.model.pod_names import deployment_name, guess_jobs, is_named_after, pod_prefix, possible_job_names


@pytest.mark.parametrize(
    "suffix",
    [
        *("ps-0", "worker-11", "launcher", "head-x7k2p", "worker-0-x7k2p", "node-0-1-x7k2p"),
        *("0", "123456", "0-1", "x7k2p", "7-x7k2p"),
        *("7d9c5b8f6d-x2v4k", "7d9c5-x2v4k", "raycluster-x7k2p-small-group-worker-b4n8r"),
    ],
)
def test_a_pod_is_named_after_its_job(suffix):
    assert is_named_after(f"train-{suffix}", "train")


@pytest.mark.parametrize(
    "pod", ["train", "train-", "training-0", "train-v2-worker-0", "train-large", "train-eval-x7k2p"]
)
def test_the_pod_of_another_job_is_not(pod):
    assert not is_named_after(pod, "train")


@pytest.mark.parametrize(
    ("pod", "jobs"),
    [
        ("web-7d9c5b8f6d-x2v4k", [("web", "Deployment"), ("web-7d9c5b8f6d", None)]),
        ("nightly-29456789-x2v4k", [("nightly-29456789", None)]),
        ("fold-7-q7x2m", [("fold", None)]),
        ("my-training", []),
    ],
)
def test_the_likeliest_job_comes_first(pod, jobs):
    assert guess_jobs(pod) == jobs


def test_a_job_that_exists_may_have_an_index_in_its_name():
    assert possible_job_names("fold-7-q7x2m") == ["fold-7", "fold", "fold-7-q7x2m"]


def test_only_a_hash_shows_a_deployment():
    assert (deployment_name("web-7d9c5"), deployment_name("web-canary")) == ("web", None)


def test_the_prefix_survives_a_shortened_name():
    assert pod_prefix("a" * 63) == "a" * 20
