import pytest

from kubectl_gputop.analysis.device_sums import summarize
from kubectl_gputop.model.devices import Device, Metric


@pytest.mark.parametrize(("parts", "duty"), [((40, 59), 99), ((40, 61), 100)])
def test_the_pods_on_one_card_add_up_to_no_more_than_the_card(parts, duty):
    devices = [Device("card", per_pod=frozenset({Metric.DUTY}), duty_percent=part) for part in parts]
    assert summarize(devices).duty_percent == duty
