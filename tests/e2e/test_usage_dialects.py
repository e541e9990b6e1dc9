"""`usage` and `job NAME --since` read every exporter that names pods."""

import pytest

from kubectl_gputop.metrics.exporters import EXPORTERS
from kubectl_gputop.model.devices import Metric
from lab.series import Line
from tests.support import HOUR, MINUTE, gpu, pick, pod, until

NAMING_PODS = [schema for schema in EXPORTERS if schema.pod_labels]


def one_hour_on_a_card(number, schema):
    """A pod that has been deleted since. It ran at 80% for 45 minutes, and then idled for 15."""
    namespace_label, pod_label = schema.pod_labels[0]
    labels = {namespace_label: "a", pod_label: f"run{number}", schema.uuid_labels[0]: f"card{number}"}
    busy = 80 / schema.scales.get(Metric.DUTY, 1)

    def duty(ago):
        return None if not 20 * MINUTE < ago <= 80 * MINUTE else busy if ago > 35 * MINUTE else 0

    return Line(schema.metrics[Metric.DUTY], labels | {"Hostname": f"n{number}", "gpu": "0"}, duty)


def test_each_exporter_gives_a_deleted_pods_hours(api, prometheus, gputop):
    prometheus.publish(plain=[one_hour_on_a_card(*entry) for entry in enumerate(NAMING_PODS)], history=2 * HOUR)
    rows = gputop.json("usage -n a --since 3h").named
    for number, schema in enumerate(NAMING_PODS):
        hours = pick(rows[f"run{number}"], "gpuHours", "busyGpuHours", "idleGpuHours", "shareHours")
        assert hours == pytest.approx((0, 0, 0, 1) if schema.per_pod else (1, 0.6, 0.25, 0), abs=0.02), schema.name

    (job,) = gputop.json("job run0 -n a --since 3h").items
    assert (job["status"], job["history"]["gpuHours"]) == ("Deleted", pytest.approx(1, abs=0.02))
    assert "<svg" in gputop("usage -n a --since 3h -o html").out


def test_a_pod_gets_nothing_from_before_its_start_even_in_a_long_period(api, prometheus, gputop):
    """The series of a pod that is created again on the same card goes on without a break."""
    api.create(pod("a/again", 1, age=HOUR))
    prometheus.publish(gpu("a/again", duty=until(HOUR, 100, 0), power=until(HOUR, 700, 70)), history=2 * HOUR)
    history = gputop.json("job again -n a --since 9d").items[0]["history"]
    assert pick(history, "meanDutyCyclePercent", "energyKwh") == (0, pytest.approx(0.07, abs=0.003))
