"""Which series are of the same device, and which pods are exporters."""

import random

import pytest

from kubectl_gputop.metrics.exporters import DCGM_EXPORTER
from kubectl_gputop.metrics.series import Series, to_samples
from kubectl_gputop.model.exporter_pods import exporter_port, is_exporter_name
from kubectl_gputop.model.pods import Pod
from tests.support import labels_of


def count_devices(all_labels):
    samples, _ = to_samples([Series(DCGM_EXPORTER, labels, 1) for labels in all_labels])
    return len({sample.device.key for sample in samples})


def random_devices(rng):
    return [
        labels_of(None, index, f"Node{host}", GPU_I_ID=instance)
        for host in range(rng.randint(1, 4))
        for index in range(rng.randint(1, 4))
        for instance in rng.choice([[None], ["0", "1", "7"]])
    ]


def respelled(rng, labels):
    name_case, value_case = rng.choice([str, str.lower]), rng.choice([str, str.lower, str.upper])
    return {name_case(name): value_case(value) for name, value in labels.items()}


@pytest.mark.parametrize("seed", range(50))
def test_neither_letter_case_nor_a_blank_id_changes_the_number_of_devices(seed):
    rng = random.Random(seed)
    devices = random_devices(rng)
    copies = [labels | {"job": job} for labels in devices for job in ("first", "second")]
    blanks = [{}, {"UUID": ""}, {"UUID": "N/A"}, {"UUID": "GPU-00000000-0000-0000-0000-000000000000"}]
    assert count_devices(respelled(rng, labels) for labels in copies) == len(devices)
    assert count_devices(respelled(rng, labels | rng.choice(blanks)) for labels in copies) == len(devices)
    assert count_devices(labels | rng.choice([{}, {"gpu": ""}, {"Hostname": ""}]) for labels in copies) == len(devices)
    assert count_devices(respelled(rng, labels | {"UUID": "GPU-same"}) for labels in copies) == len(devices)


def test_two_exporters_may_have_different_names_for_one_host():
    names = {"first": "n1", "second": "n1.example.org", "third": "dcgm-exporter-x7k2p"}
    assert count_devices(labels_of(Hostname=name, job=job) for job, name in names.items()) == 1


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"app.kubernetes.io/name": "metrics-exporter", "daemonset-name": "default"}, True),
        ({"app.kubernetes.io/name": "metrics-exporter"}, False),
        ({"app": "release-amdgpu-metrics-exporter"}, True),
    ],
)
def test_amds_exporters_are_told_from_others_of_the_same_name(labels, expected):
    assert (exporter_port(Pod("kube-amd-gpu", "default-metrics-exporter-x", labels=labels)) == 5000) is expected


@pytest.mark.parametrize(
    ("name", "publishes", "port"),
    [
        ("nvidia-dcgm-exporter-x7k2p", True, 9400),
        ("monitoring-nvidia-gpu-exporter-x7k2p", True, 9400),
        ("amdgpu-metrics-exporter-x7k2p", True, 5000),
        ("default-metrics-exporter-x7k2p", True, None),
        ("hami-device-plugin-x7k2p", True, None),
        ("onnx-exporter-0", False, None),
        ("onnx-exporter-x7k2p", False, None),
        ("eval-metrics-exporter-0", False, None),
        ("dcgm-diag-x7k2p", False, None),
    ],
)
def test_only_the_pods_of_gpu_exporters_count_as_exporters(name, publishes, port):
    assert (is_exporter_name(name), exporter_port(Pod("gpu-operator", name))) == (publishes, port)
