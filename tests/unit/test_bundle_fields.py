"""A bundle keeps all that the commands read of real objects."""

import json
import re

import pytest
import yaml

from kubectl_gputop.bundle.fields import cut_down
from kubectl_gputop.model.ownership import owner_keys
from tests.support import conformance_data


def real_objects():
    runtimes = [item for path in conformance_data("workloads").glob("*-runtime.yaml") for item in manifests(path)]
    for path in sorted(conformance_data("workloads").glob("*.yaml")):
        yield path, [*manifests(path), *runtimes]
    for path in sorted(conformance_data("kueue").rglob("*.json")):
        yield path, json.loads(path.read_text()).get("items", [])


def manifests(path):
    for number, manifest in enumerate(filter(None, yaml.safe_load_all(path.read_text()))):
        scope = {} if manifest["kind"].startswith("Cluster") else {"namespace": "default"}
        yield manifest | {"metadata": {"name": "x", **scope, **manifest["metadata"], "uid": f"{path.name}{number}"}}


def unquoted(reason):
    return reason and re.split("[\"'…]", reason)[0]


def test_real_objects_give_the_same_jobs_when_cut_down(over):
    def jobs(objects):
        return [
            job | {"findings": [finding["id"] for finding in job["findings"]], "reason": unquoted(job["reason"])}
            for job in over(objects, "job -A --all -o json").items
        ]

    cases = {
        str(path): (jobs(objects), jobs([cut_down(item, owner_keys(None)) for item in objects]))
        for path, objects in real_objects()
    }
    assert sum(bool(whole) for whole, _ in cases.values()) > 50
    assert [name for name, (whole, cut) in cases.items() if whole != cut] == []


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        ('Back-off pulling image "private/x:1"', "Back-off pulling image …"),
        ('failed to start: exec: "run --pw hunter2": not found', "failed to start: exec: …"),
        ("invalid: EnvVar{Name:A, Value:hunter2}", "invalid: EnvVar…"),
        ('pods "w-0" is forbidden: it can\'t be', 'pods "w-0" is forbidden: it can\'t be'),
    ],
)
def test_a_message_ends_where_it_quotes_more_than_a_name(message, kept):
    assert cut_down({"status": {"message": message}}, ())["status"]["message"] == kept
