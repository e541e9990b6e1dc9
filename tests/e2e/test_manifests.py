"""The shipped RBAC and the manual's recipes, on the real API server."""

import re
import subprocess

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from kubectl_gputop.demo.objects import condition
from kubectl_gputop.discovery.kinds import KINDS
from lab.kubelet import serve_logs
from lab.monitoring import Line
from lab.tools import program
from tests.support import HOUR, MINUTE, ROOT, ago, gpus, node, pytorch, until


def manifest(name):
    return list(yaml.safe_load_all((ROOT / "manifests" / name).read_text()))


@pytest.fixture
def training(api, prometheus):
    api.create(node(gpus=2), *pytorch("research/train", 2, ["n1"]))
    prometheus.publish(gpus("research/train-master-0", 2, duty=77), history=HOUR)


@pytest.mark.parametrize("name", ["namespace-user.yaml", "cluster-checker.yaml"])
def test_the_roles_only_read_and_cover_every_kind(name):
    rules = [rule for document in manifest(name) for rule in document.get("rules", ())]
    granted = {(group, resource) for rule in rules for group in rule["apiGroups"] for resource in rule["resources"]}
    assert {(adapter.name.group, adapter.name.plural) for adapter in KINDS.values()} <= granted
    assert {verb for rule in rules for verb in rule["verbs"]} == {"get", "list", "watch"}


def test_a_namespace_user_gets_every_job_view(plane, api, training, gputop):
    api.create(*manifest("namespace-user.yaml"))
    alice = {"KUBECONFIG": plane.write_kubeconfig("alice", "research")}
    for line in ("job", "job train", "job train --since 1h", "idle", "check", "check train --min-duty 50", "doctor"):
        assert gputop.json(line, **alice).warnings == [], line
    assert gputop.json("job", **alice).items[0]["dutyCyclePercent"] == 77
    assert "node-not-ready" in gputop("check train", **alice).out.partition("Skipped:")[2]
    assert "list pods in all namespaces" in gputop("-A", code=3, **alice).err


def test_a_log_reader_may_run_kubectl_logs(plane, api, training, cleanup):
    api.create(*manifest("log-reader.yaml"))
    serve_logs(plane, "n1", lambda container, previous: "2026-01-01T00:00:00Z step 1\n", cleanup)
    kubectl = [program("kubectl"), f"--kubeconfig={plane.write_kubeconfig('alice', 'research')}"]
    assert subprocess.check_output([*kubectl, "logs", "train-master-0"], text=True) == "step 1\n"


def test_the_cronjobs_command_passes_under_its_account(plane, api, training, gputop):
    (cronjob,) = api.create(*manifest("cluster-checker.yaml"), *manifest("cronjob.yaml"))[-1:]
    spec = cronjob["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    path = f"/api/v1/namespaces/gputop/serviceaccounts/{spec['serviceAccountName']}/token"
    token = api.call("POST", path, {"spec": {}})["status"]["token"]
    for line in (" ".join(spec["containers"][0]["args"]), "node", "device", "idle -A", "doctor -A"):
        assert gputop.json(line, "--token", token).warnings == [], line


def test_doctors_fixes_work_as_printed(plane, api, training, gputop, cleanup):
    bob = {"KUBECONFIG": plane.write_kubeconfig("bob", "research")}
    line = "doctor --prometheus-service monitoring/prometheus-server:80"
    fixes = [step["fix"] for step in gputop.json(line, code=1, **bob).items if step["ok"] is False]
    for command in (words.split() for fix in fixes for words in fix.splitlines()[1:]):
        subprocess.run([program("kubectl"), *command[1:]], env=gputop.environment({}), check=True)
        cleanup.callback(
            api.delete, f"/apis/rbac.authorization.k8s.io/v1/namespaces/{command[5]}/{command[2]}s/{command[3]}"
        )
    assert len(fixes) == 3
    assert {step["ok"] for step in gputop.json(line, **bob).items if "not allowed" in step["detail"]} == {None}


def recipes():
    """Return the manual's checks of a job and of the cluster, the CronJob's, and the alert's expression."""
    manual = (ROOT / "docs" / "ci.md").read_text()
    smoke, health = re.findall(r"- (?:run: )?kubectl gputop (check .*?) -o ", manual)
    (container,) = manifest("cronjob.yaml")[0]["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    return smoke, health, " ".join(container["args"]), re.search("expr: (.*)", manual)[1]


@pytest.mark.parametrize("fault", [None, "job-hung", "node-not-ready"])
def test_the_recipes_fail_on_a_hang_and_on_a_node_that_is_down(api, prometheus, gputop, fault):
    host = node(gpus=2)
    if fault == "node-not-ready":
        host["status"]["conditions"] = [condition("Ready", ago(HOUR)) | {"status": "Unknown"}]
    api.create(host, *pytorch("ci/smoke", 2, ["n1"]), *pytorch("ci/waits", 2, [None]))
    memory_activity, power = (until(20 * MINUTE, 40, 0), 100) if fault == "job-hung" else (40, 600)
    samples = gpus("ci/smoke-master-0", 2, duty=100, power=power, extra={"DCGM_FI_DEV_MEM_COPY_UTIL": memory_activity})
    prometheus.publish(samples, history=HOUR)
    *checks, alert = recipes()
    for check in checks:
        result = gputop.json(check.replace("--wait 10m", "--wait 1s"), code=1 if fault else 0)
        assert not fault or fault in [finding["id"] for finding in result.items], check
    families = text_string_to_metric_families(gputop("check -A -o prometheus", code=None).out)
    prometheus.publish(plain=[Line(*sample[:3]) for family in families for sample in family.samples])
    assert [series["metric"]["id"] for series in prometheus.query(alert)] == [fault] * bool(fault)
