"""Upstream manifests, under upstream CRDs, give the totals worked out for them."""

import csv

import pytest
import yaml

from lab.control_plane import ControlPlane
from tests.running import Gputop
from tests.support import conformance_data, custom, pick

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def load(path):
    return [manifest for manifest in yaml.load_all(path.read_text(), yaml.CSafeLoader) if manifest]


@pytest.fixture(scope="module")
def upstream(stack, tmp_path_factory):
    """A server of its own, since these CRDs are not the other tests' loose ones."""
    definitions = sorted(conformance_data("crds").glob("*.yaml"))
    plane = ControlPlane(tmp_path_factory.mktemp("upstream"), stack, audit=False)
    for path in definitions:
        if path.name != "kubeflow.org_mpijobs_v1.yaml":  # It has the name of v2beta1's.
            (definition,) = load(path)
            definition["spec"].pop("conversion", None)
            plane.api.call("POST", CRDS, definition)
    for path in conformance_data("workloads").glob("*-runtime.yaml"):
        plane.api.create(*load(path), keep=True)
    yield plane
    plane.apiserver.stop()


def requested(plane, objects):
    plane.api.create(*(manifest for manifest in objects if not manifest["apiVersion"].startswith("scheduling.run.ai")))
    result = Gputop(KUBECONFIG=plane.kubeconfig).json("-A --source none")
    plane.api.clear()
    assert result.warnings == []
    return sum(pick(result.json["totals"], "requestedGpus", "requestedShares"))


def test_every_manifest(upstream):
    folder = conformance_data("workloads")
    with open(folder / "SOURCES.tsv") as table:
        rows = [row for row in csv.DictReader(table, delimiter="\t") if not row["file"].endswith("-runtime.yaml")]
    assert rows
    found = {row["file"]: requested(upstream, load(folder / row["file"])) for row in rows}
    assert found == {row["file"]: float(row["total_gpus"]) for row in rows}


def test_a_trainjob_without_overrides_asks_what_its_runtime_does(upstream):
    job = custom(
        "trainer.kubeflow.org/v1alpha1", "TrainJob", "default/tune", {"runtimeRef": {"name": "torchtune-llama3.2-1b"}}
    )
    assert requested(upstream, [job]) == 2
