"""The exit codes of `check` and `idle`, and what `doctor` says of the same troubles."""

import json
import subprocess
from urllib.parse import parse_qs, urlsplit
from xml.etree import ElementTree

import pytest

from kubectl_gputop.demo import objects
from lab.monitoring import expose, serve_pages
from lab.processes import free_port, wait_for
from lab.series import Line
from tests.support import HOUR, MINUTE, ago, gpu, gpus, node, pick, pod, pytorch, until


def statuses(result):
    return {check["id"]: check["status"] for check in result.json["checks"]}


def failed_steps(result):
    return {step["step"]: step for step in result.items if step["ok"] is False}


@pytest.fixture
def one_job(api):
    api.create(node(gpus=1), pod("default/train", 1))


def test_a_healthy_cluster_passes_and_says_what_was_skipped(one_job, prometheus, gputop):
    prometheus.publish(gpu("default/train"), history=HOUR)
    result = gputop.json("check -A --fail-on warning")
    assert (result.items, result.json["kind"], result.json["complete"]) == ([], "FindingList", True)
    assert pick(statuses(result), "job-idle", "gpu-hot", "gpu-xid") == ("passed", "passed", "skipped")
    assert "--only names gpu-xid" in gputop("check -A --only gpu-xid", code=3).out
    assert ElementTree.fromstring(gputop("check -o junit").out).attrib == {
        "tests": str(len(statuses(result)) + 1),  # One for each rule, and could-see.
        "failures": "0",
        "errors": "0",
    }
    steps = {step["step"]: step for step in gputop.json("doctor -A").items}
    assert all(step["ok"] for step in steps.values())
    assert "monitoring/prometheus-server:80" in steps["prometheus"]["detail"]
    assert "dcgm-exporter, pods in label exported_pod" in steps["gpu series"]["detail"]
    assert "PyTorchJob" in steps["job kinds"]["detail"]


def test_a_prometheus_without_gpu_series(one_job, prometheus, gputop):
    prometheus.publish([Line("node_load1", {}, 1)])
    table = gputop("job")
    assert table.rows[1][3:6] == ["1", "1", "N/A"] and "no GPU series" in table.err
    assert statuses(gputop.json("check", code=3))["job-idle"] == "unknown"
    assert gputop.json("idle", code=3).json["unknown"][0]["name"] == "train"
    assert "dcgm-exporter" in failed_steps(gputop.json("doctor", code=1))["prometheus"]["fix"]


def test_it_never_passes_on_a_prometheus_that_is_down_or_stale(one_job, prometheus, gputop):
    down = f"--prometheus-url http://127.0.0.1:{free_port()}"
    assert ElementTree.fromstring(gputop(f"check -o junit {down}", code=3).out).get("errors") != "0"
    gputop(f"idle {down}", code=3)
    gputop(f"check -A --only node-not-ready {down}")
    assert "gpu series" in failed_steps(gputop.json(f"doctor {down}", code=1))
    prometheus.publish(
        gpu("default/train", **dict.fromkeys(("duty", "used", "free"), until(200, 9, None))), history=600
    )
    assert gputop.json("check -A", code=3).json["complete"] is False


@pytest.mark.parametrize("spoiled", ["/query?", "/query_range?"])
def test_it_never_passes_on_a_partial_answer(one_job, prometheus, gputop, cleanup, spoiled):
    def partial(path):
        params = {key: values[0] for key, values in parse_qs(urlsplit(path).query).items()}
        reply = json.loads(prometheus.call(urlsplit(path).path, **params))
        return json.dumps(reply | ({"warnings": ["a store is down"]} if spoiled in path else {}))

    prometheus.publish(gpu("default/train", duty=0), history=HOUR)
    url = f"http://127.0.0.1:{serve_pages(partial, cleanup)}"
    for command in ("check", "idle"):
        result = gputop(command, "--prometheus-url", url, code=3)
        assert "a store is down" in result.err


def test_it_never_passes_when_pods_are_forbidden_and_doctor_has_the_rule(plane, one_job, gputop):
    bob = plane.write_kubeconfig("bob")
    result = gputop("check -o junit", KUBECONFIG=bob, code=3)
    assert "list pods" in ElementTree.fromstring(result.out).find(".//error").get("message")
    fix = failed_steps(gputop.json("doctor", KUBECONFIG=bob, code=1))["list pods"]["fix"]
    assert "kubectl create role gputop-pods -n default --verb=list,watch --resource=pods" in fix


def test_nothing_to_examine_is_not_a_pass(api, gputop):
    assert "--allow-empty" in gputop("check -A", code=3).out
    gputop("check -A --allow-empty")
    gputop("check -A --allow-empty --min-gpus 1", code=1)


def test_min_duty_judges_every_gpu(api, prometheus, gputop):
    api.create(*(pod(f"default/{name}", 2, name) for name in ("good", "one-cold", "spiky", "half-seen")))
    api.create(pod("default/cpu", 0), pod("default/unplaced", 1, None))
    api.create(objects.finish(pod("default/done", 1, "done", age=50 * MINUTE), ago(30 * MINUTE)))
    lines = gpus("default/good", 2, "good", duty=until(150, 0, 80)) + gpu("default/half-seen", 0, "half-seen")
    lines += gpu("default/one-cold", 0, "one-cold") + gpu("default/one-cold", 1, "one-cold", duty=10)
    lines += gpus("default/spiky", 2, "spiky", duty=lambda ago: 90 if ago % 60 == 30 else 0)
    prometheus.publish(lines + gpu("default/done", 0, "done", duty=until(35 * MINUTE, 90, 0)), history=HOUR)
    # Those with --wait would outlast the test if they waited.
    expected = {
        "good --wait 1h": 0,
        "done --wait 1h": 0,
        "cpu --wait 1h": 1,
        "one-cold --wait 1s": 1,
        "spiky": 1,
        "unplaced": 1,
        "half-seen": 3,
    }
    assert {line: gputop(f"check {line} --min-duty 50", code=None).code for line in expected} == expected
    assert "GPU 1 of one-cold" in gputop("check one-cold --min-duty 50", code=1).out


def test_wait_returns_once_the_job_trains(plane, api, prometheus, gputop):
    def watches():
        return sum(request.startswith("watch /api/v1/namespaces/default/pods") for request in plane.requests())

    job, earlier = objects.batch_job("default/train", 1, ago(0)), watches()
    api.create(job)
    prometheus.publish(gpu("default/train-0"), history=5 * MINUTE)
    with subprocess.Popen(gputop.command("check train --min-duty 50 --wait 1h"), env=gputop.environment({})) as process:
        wait_for(lambda: watches() > earlier, "the first look")
        assert process.poll() is None
        api.create(pod("default/train-0", 1, age=3 * MINUTE, owner=job))
        assert process.wait(60) == 0


def test_doctor_on_openshift_gives_the_whole_command(plane, api, gputop):
    plane.api.define(("route.openshift.io/v1", "Route"))
    expose(plane, "openshift-monitoring/thanos-querier", free_port(), port=9091)
    path = "openshift-monitoring/thanos-querier"
    api.create(objects.make("route.openshift.io/v1", "Route", path, 0, spec={"host": "thanos.apps.example.org"}))
    fix = failed_steps(gputop.json("doctor", code=1))["prometheus"]["fix"]
    api.clear()
    api.delete("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/routes.route.openshift.io")
    assert "--prometheus-token-command 'oc whoami -t' --prometheus-url https://thanos.apps.example.org" in fix


def test_doctor_reports_a_cluster_that_it_cannot_reach(gputop):
    assert list(failed_steps(gputop.json("doctor", KUBECONFIG=None, code=1))) == ["kubeconfig"]
    assert list(failed_steps(gputop.json("doctor --token wrong", code=1))) == ["api-server"]


def test_min_duty_passes_over_a_failed_attempt_and_does_not_blame_a_job_for_missing_samples(api, prometheus, gputop):
    job = objects.batch_job("default/retried", 1, ago(HOUR))
    (created_job,) = api.create(job)
    api.create(objects.finish(pod("default/try-1", 1, age=HOUR, owner=job), ago(55 * MINUTE), exit_code=1))
    api.create(objects.finish(pod("default/try-2", 1, age=50 * MINUTE, owner=job), ago(MINUTE)), pod("default/new", 1))
    ending = [objects.condition(name, ago(MINUTE)) for name in ("SuccessCriteriaMet", "Complete")]
    times = {"startTime": objects.stamp(ago(HOUR)), "completionTime": objects.stamp(ago(MINUTE))}
    api.set_status(created_job, {"conditions": ending, **times})
    lines = gpu("default/try-1", duty=0) + gpu("default/try-2", 1) + gpu("default/new", 2, duty=until(1, None, 90))
    prometheus.publish(lines, history=HOUR)
    gputop("check retried --min-duty 50")
    assert "too few samples" in gputop("check new --min-duty 50", code=3).out


def test_one_exempted_node_does_not_excuse_a_jobs_other_pods(api, prometheus, gputop):
    excused = node("n1", 1)
    excused["metadata"]["annotations"] = {"gputop/ignore": "metrics-missing"}
    api.create(excused, node("n2", 1), *pytorch("default/both", 1, ["n1", "n2"]), pod("default/only", 1))
    prometheus.publish(gpu("other/pod", host="n3"))
    assert [gputop(f"check {name}", code=None).code for name in ("both", "only")] == [3, 0]
