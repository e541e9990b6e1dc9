"""Missing and unclaimed GPUs, nodes that are not Ready, and the excuses for them."""

import pytest

from kubectl_gputop.demo import objects
from tests.support import MINUTE, gpu, gpus, node, pod
from tests.unit.rules.kit import findings, ids

UNUSED = {"duty": 0, "used": 0}


def not_ready(**settings):
    broken = node(gpus=1, **settings)
    broken["status"]["conditions"][0]["status"] = "False"
    return broken


@pytest.mark.parametrize(("allocatable", "expected"), [(2, []), (1, ["gpu-missing"])])
def test_allocatable_below_capacity(check, allocatable, expected):
    short = node(gpus=2)
    short["status"]["allocatable"][objects.GPU] = str(allocatable)
    assert ids(check([short], gpus(None, 2, **UNUSED))) == expected


@pytest.mark.parametrize(("reporting", "expected"), [(2, []), (1, ["gpu-missing"]), (0, ["metrics-missing"])])
def test_cards_that_do_not_report(check, reporting, expected):
    lines = gpus(None, reporting, **UNUSED) + gpu(None, host="n2", **UNUSED)
    assert ids(check([node(gpus=2), node("n2", 1)], lines)) == expected


@pytest.mark.parametrize(("capacity", "expected"), [(16, ["gpu-missing"]), (17, [])])
def test_a_capacity_above_16_is_taken_for_slots(check, capacity, expected):
    assert ids(check([node(gpus=capacity)], gpu(None, **UNUSED))) == expected


@pytest.mark.parametrize(("least", "code"), [(2, 0), (3, 1)])
def test_min_gpus(check, least, code):
    assert check([node(gpus=2)], gpus(None, 2, **UNUSED), f"check -A --min-gpus {least}").code == code


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"duty": 9}, []),
        ({"duty": 10}, ["gpu-unclaimed"]),
        ({"used": 1023}, []),
        ({"used": 1024}, ["gpu-unclaimed"]),
    ],
)
def test_a_free_card_in_use(check, values, expected):
    assert ids(check([node(gpus=1)], gpu(None, **UNUSED | values))) == expected


@pytest.mark.parametrize(("minutes", "severity"), [(14, "info"), (16, "error")])
def test_a_new_node_has_15_minutes_to_become_ready(check, minutes, severity):
    result = check([not_ready(age=minutes * MINUTE)], gpu(None, **UNUSED))
    assert findings(result) == [("node-not-ready", severity)]


@pytest.mark.parametrize(("held", "severity"), [(False, "info"), (True, "error")])
def test_a_cordoned_node_is_excused_only_while_empty(check, held, severity):
    cluster = [not_ready(unschedulable=True), *([pod("a/train", 1)] if held else [])]
    assert findings(check(cluster, gpu("a/train") if held else gpu(None, **UNUSED))) == [("node-not-ready", severity)]


@pytest.mark.parametrize(("seconds", "expected"), [(119, []), (120, ["metrics-missing"])])
def test_a_pod_has_two_minutes_for_its_first_sample(check, seconds, expected):
    cluster = [pod("a/new", 1, age=seconds), pod("a/old", 1)]
    assert ids(check(cluster, gpu("a/old"), "check -n a")) == expected


@pytest.mark.parametrize(("age", "code"), [(120, 0), (121, 3)])
def test_a_sample_is_fresh_for_two_minutes(check, age, code):
    assert check([node(gpus=1), pod("a/train", 1)], gpu("a/train"), age=age).code == code


@pytest.mark.parametrize(
    ("flags", "advice"),
    [("-A -l team=a", "without the selector of -l"), ("-n a", "with -A"), ("-A train", "without a job's name")],
)
def test_a_skipped_rule_says_what_narrows_the_check(check, flags, advice):
    result = check([node(), pod("a/train", 1, labels={"team": "a"})], gpus("a/train", 1), f"check {flags}")
    (skipped,) = (entry for entry in result.json["checks"] if entry["id"] == "gpu-unclaimed")
    assert skipped["reason"] == f"it needs the whole cluster, {advice}"
