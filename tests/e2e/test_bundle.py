"""`doctor --bundle`, and its replay."""

import gzip
import io
import json
import re
import tarfile

import pytest

from kubectl_gputop.bundle import writer
from kubectl_gputop.cli.main import run
from kubectl_gputop.demo import objects
from lab import bundles
from lab.monitoring import expose
from lab.series import cadvisor
from tests.support import HOUR, XID, ago, gpu, gpus, node, pod, pytorch, until

SECRET = "hunter2"


def with_secrets(spec):
    secret_env = [{"name": "TOKEN", "value": SECRET}]
    probe = {"httpGet": {"path": f"/{SECRET}", "port": 80, "httpHeaders": [{"name": "A", "value": SECRET}]}}
    spec["containers"][0] |= {
        "env": secret_env,
        "command": [SECRET],
        "args": [SECRET],
        "image": f"{SECRET}/x",
        "workingDir": f"/{SECRET}",
        "envFrom": [{"secretRef": {"name": SECRET}}],
        "readinessProbe": probe,
        "lifecycle": {"preStop": {"exec": {"command": [SECRET]}}},
    }
    spec["initContainers"] = [{"name": "init", "image": SECRET, "env": secret_env}]
    spec["volumes"] = [{"name": "data", "csi": {"driver": "s3", "volumeAttributes": {"key": SECRET}}}]
    spec["imagePullSecrets"] = [{"name": SECRET}]


@pytest.fixture
def cluster(api, prometheus):
    job, *workers = pytorch("a/train", 2, ["n1", "n2"], annotations={"notebooks.kubeflow.org/creator": "al"})
    batch, failed = objects.batch_job("b/sweep", 8, ago(HOUR)), objects.finish(pod("b/failed", 1), ago(600), 1)
    serving = objects.deployment("b/serve", 1, ["n1"], ago(3 * HOUR))
    failed["status"]["containerStatuses"][0]["state"]["terminated"]["message"] = SECRET
    job["spec"] |= {"hadoopConf": {"key": SECRET}, "arguments": {"parameters": [{"name": "key", "value": SECRET}]}}
    job["status"]["conditions"][0]["message"] = f"fetching with token={SECRET}"
    for spec in (job["spec"]["pytorchReplicaSpecs"]["Master"]["template"], batch["spec"]["template"], failed):
        with_secrets(spec["spec"])
    workers[0]["spec"]["containers"][0]["resources"]["limits"]["cpu"] = "2"
    everything = [node("n1", 4), node("n2", 2), job, *workers, batch, failed, *serving, pod("b/waits", 8, None)]
    for manifest in everything:
        manifest["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"] = SECRET
    api.create(*everything)
    lines = gpus("a/train-master-0", 2, duty=60, note=SECRET) + gpus("a/train-worker-0", 2, "n2", duty=60)
    lines += gpu("b/serve-7d9c5-x0k", 2, duty=0) + gpu(None, 3, duty=0, used=0, extra={XID: until(600, 0, 79)})
    prometheus.publish(lines, cadvisor("a/train-master-0", 2, 2**30, 90, image=SECRET), history=1.5 * HOUR)


def answers(gputop):
    """The items of each command, without what moves with the clock or is given anew by a server."""

    def timeless(value):
        if isinstance(value, dict):
            return {
                key: timeless(inner)
                for key, inner in value.items()
                if not re.search("At$|^since|uid|Seconds|Hours|^evidence", key)
            }
        if isinstance(value, list):
            return list(map(timeless, value))
        return re.sub(r"\d+[smh]\b", "", value) if isinstance(value, str) else value

    lines = ("job -A --all", "node", "idle -A", "check -A")
    return {line: timeless(gputop.json(line, code=None).items) for line in lines}


def test_the_replay_gives_the_same_answers_and_no_secret_is_in_the_file(
    plane, api, prometheus, cluster, gputop, tmp_path
):
    path, original = tmp_path / "bundle.tar.gz", answers(gputop)
    assert {finding["id"] for finding in original["check -A"]} >= {
        "gpu-xid",
        "job-idle",
        "job-cpu-starved",
        "job-pending",
    }
    result = gputop("doctor -A --bundle", path, code=None)
    assert "2 nodes" in result.err and "names and labels of jobs, nodes and owners" in result.err
    assert SECRET.encode() not in gzip.decompress(path.read_bytes())
    api.clear()
    prometheus.clear()
    expose(plane, "monitoring/prometheus-k8s", prometheus.port)
    bundles.replay(api, prometheus, bundles.read_bundle(path))
    assert answers(gputop) == original


def test_a_failed_logins_output_stays_out(plane, cluster, gputop, tmp_path):
    path, command = tmp_path / "bundle.tar.gz", tmp_path / "login"
    command.write_text(f"#!/bin/sh\necho {SECRET} >&2; exit 1")
    command.chmod(0o700)
    flags = f"--prometheus-url http://127.0.0.1:1 --prometheus-token-command {command}"
    assert SECRET in gputop(f"doctor -A {flags} --bundle", path, code=1).out
    contents = gzip.decompress(path.read_bytes()).decode()
    assert "failed (exit 1)" in contents and SECRET not in contents


def test_limits_and_parts_that_cannot_be_read(plane, cluster, grant, gputop, tmp_path, monkeypatch, capsys):
    path = tmp_path / "bundle.tar.gz"
    grant("alice", ["pods"], namespace="a")
    result = gputop("doctor --bundle", path, code=1, KUBECONFIG=plane.write_kubeconfig("alice", "a"))
    assert "2 pods" in result.err and "the bundle is partial" in result.err
    assert len(bundles.read_bundle(path).objects) == 2
    arguments = ["doctor", "-A", "--kubeconfig", str(plane.kubeconfig), "--bundle", str(path)]
    monkeypatch.setattr(writer, "TARGET_BYTES", 1000)
    run(arguments)
    assert "the last 10m, cut short" in capsys.readouterr().err
    monkeypatch.setattr(writer, "MAX_GPU_NODES", 1)
    assert run(arguments) == 2 and "-n NAMESPACE" in capsys.readouterr().err


def archive(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as file:
        for name, value in members.items():
            info, content = tarfile.TarInfo(name), json.dumps(value).encode()
            info.size = len(content)
            file.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


FORMAT_1 = {
    "format.json": {"format": 1, "capturedAt": 1_800_000_000},
    "objects/00-pods.jsonl": {"kind": "Pod", "metadata": {"uid": "1"}},
    "../escaped": "",
    "contents.json": {},
}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (archive(FORMAT_1)[:-5], "truncated"),
        (archive(FORMAT_1)[:150], "truncated"),
        (archive(FORMAT_1 | {"format.json": {"format": 2}}), "format 2"),
        (archive({"notes.txt": ""}), "not a bundle"),
        (b"hello", "not a bundle"),
        (bytes(2001), "larger than"),
    ],
    ids=range(6),
)
def test_a_bad_bundle_is_refused_with_the_cause(tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(bundles, "MAX_BYTES", 2000)
    (tmp_path / "bundle").write_bytes(content)
    with pytest.raises(bundles.BundleError, match=cause):
        bundles.read_bundle(tmp_path / "bundle")


def test_format_1_opens_and_nothing_is_unpacked(tmp_path, monkeypatch):
    (folder := tmp_path / "inner").mkdir()
    monkeypatch.chdir(folder)
    (folder / "bundle").write_bytes(archive(FORMAT_1))
    assert list(bundles.read_bundle(folder / "bundle").objects) == ["1"]
    assert [path.name for path in tmp_path.rglob("*")] == ["inner", "bundle"]
