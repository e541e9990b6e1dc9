"""`wait` on the real API server."""

import contextlib

import pytest

from kubectl_gputop.demo import objects
from lab.processes import wait_for
from tests.forking import forked
from tests.support import HOUR, ago, gpus, node, pod, waiting


@pytest.fixture
def start(gputop, tmp_path):
    """Starts a wait, and returns once it has said that it waits. The function returned gives its code and output."""
    with contextlib.ExitStack() as stack:

        def run(flags=""):
            out, err = tmp_path / "out", tmp_path / "err"
            command = gputop.command(f"wait train -n a {flags}")
            process = stack.enter_context(forked(command, gputop.environment({}), out, stderr=err))
            wait_for(lambda: err.exists() and "waiting" in err.read_text(), "the first line")

            def end():
                process.join(90)
                return process.exitcode, out.read_text()

            return end

        yield run


def test_it_outlasts_a_restart_of_the_api_server(plane, api, start):
    (created,) = api.create(manifest := pod("a/train", 1))
    end = start()
    plane.apiserver.stop()
    plane.apiserver.start()
    api.set_status(created, objects.finish(manifest, ago(0))["status"])
    assert end() == (0, "train has succeeded.\n")


def test_a_deletion_ends_it(api, start):
    (created,) = api.create(pod("a/train", 1))
    end = start()
    api.delete(created)
    code, out = end()
    assert code == 1 and "train was deleted" in out


def test_a_job_may_appear_and_start_later(api, start):
    end = start("--for running")
    api.create(pod("a/train", 1))
    assert end() == (0, "train is running.\n")


def test_a_failure_a_finding_and_the_timeout_give_the_cause(api, prometheus, gputop):
    failed = objects.finish(pod("a/failed", 1), ago(60), exit_code=137)
    failed["status"]["containerStatuses"][0]["state"]["terminated"]["reason"] = "OOMKilled"
    api.create(node(), failed, pod("a/idle", 1), waiting(pod("a/pulling", 1, age=60), "ImagePullBackOff"))
    prometheus.publish(gpus("a/idle", 1, duty=0), history=HOUR)
    for line, code, cause in (
        ("failed --for running", 1, "host-oom"),
        ("idle --fail-on warning", 1, "job-idle"),
        ("idle --fail-on error --timeout 0s", 3, "job-idle"),
        ("pulling --for running --timeout 0s", 3, "starting"),
    ):
        assert gputop.json(f"wait -n a {line}", code=code).items[0]["cause"] == cause
    assert "nothing" in gputop("wait -n a nothing --timeout 0s", code=1).err
