"""XIDs, memory errors and heat."""

import pytest

from tests.support import HOUR, MINUTE, PREFIX, XID, gpu, node, pod, until
from tests.unit.rules.kit import between, findings, ids, status

ROWS, ECC, REMAP = (PREFIX + name for name in ("UNCORRECTABLE_REMAPPED_ROWS", "ECC_DBE_VOL_TOTAL", "ROW_REMAP_FAILURE"))


@pytest.fixture
def card(check):
    """Checks one held card that has these values."""

    def invoke(scraping=None, pod_age=24 * HOUR, **values):
        return check([node(gpus=1), pod("a/train", 1, age=pod_age)], gpu("a/train", **values), **scraping or {})

    return invoke


@pytest.mark.parametrize("code", [46, 48, 62, 64, 74, 79, 95, 110, 119, 120, 136, 140, 143, 155, 156, 158])
def test_a_new_hardware_xid_is_an_error(card, code):
    result = card(extra={XID: until(5 * MINUTE, 0, code)})
    assert (findings(result), result.items[0]["evidence"]["xid"], result.code) == ([("gpu-xid", "error")], code, 1)


@pytest.mark.parametrize("code", [13, 31, 43, 45, 68, 109])
def test_an_applications_xid_is_information(card, code):
    assert findings(card(extra={XID: until(5 * MINUTE, 0, code)})) == [("gpu-xid", "info")]


@pytest.mark.parametrize(("minutes", "severity"), [(58, "warning"), (62, "info")])
def test_an_xid_that_leaves_the_gpu_usable_is_a_warning_for_an_hour(card, minutes, severity):
    assert findings(card(extra={XID: until(minutes * MINUTE, 0, 94)})) == [("gpu-xid", severity)]


@pytest.mark.parametrize(("code", "advice"), [(79, "reboot"), (48, "reset"), (94, "restart the job")])
def test_an_xid_says_what_to_do(card, code, advice):
    assert advice in card(extra={XID: until(5 * MINUTE, 0, code)}).items[0]["message"].lower()


@pytest.mark.parametrize("later", [0, 45, 154])
def test_a_later_code_does_not_hide_a_hardware_error(card, later):
    result = card(extra={XID: lambda ago: 0 if ago > 600 else 48 if ago > 540 else later})
    assert ((result.items[0]["evidence"]["xid"], result.items[0]["severity"]), result.code) == ((48, "error"), 1)


def test_an_xid_that_is_older_than_the_samples_is_no_new_error(card):
    result = card({"history": 20 * MINUTE}, extra={XID: 48})
    assert findings(result) == [("gpu-xid", "warning")]
    assert "from before the samples begin" in result.items[0]["message"]


def test_an_xid_that_is_not_in_the_catalog_is_a_warning(card):
    assert findings(card(extra={XID: until(5 * MINUTE, 0, 999)})) == [("gpu-xid", "warning")]


@pytest.mark.parametrize(("minutes", "severity"), [(58, "error"), (62, "warning")])
def test_a_hardware_xid_is_an_error_for_an_hour(card, minutes, severity):
    assert findings(card(extra={XID: until(minutes * MINUTE, 0, 79)})) == [("gpu-xid", severity)]


@pytest.mark.parametrize(("minutes", "dated"), [(115, True), (125, False)])
def test_an_xid_is_dated_up_to_two_hours_back(card, minutes, dated):
    assert bool(card(extra={XID: until(minutes * MINUTE, 0, 79)}).items[0]["since"]) is dated


@pytest.mark.parametrize(("pod_minutes", "jobs"), [(20, ["train"]), (5, [])])
def test_an_applications_xid_is_not_blamed_on_a_later_pod(card, pod_minutes, jobs):
    result = card(pod_age=pod_minutes * MINUTE, extra={XID: until(10 * MINUTE, 0, 31)})
    assert [job["name"] for job in result.items[0]["jobs"]] == jobs


def test_xid_0_passes_and_no_xid_series_is_skipped(card):
    assert [status(card(extra=extra), "gpu-xid") for extra in ({XID: 0}, {})] == ["passed", "skipped"]


@pytest.mark.parametrize(("failed", "expected"), [(0, []), (1, [("gpu-memory-error", "error")])])
def test_a_failed_row_remap(card, failed, expected):
    assert findings(card(extra={REMAP: failed})) == expected


@pytest.mark.parametrize("counter", [ROWS, ECC])
@pytest.mark.parametrize(("minutes", "expected"), [(58, ["gpu-memory-error"]), (63, [])])
def test_uncorrectable_errors_count_for_an_hour(card, counter, minutes, expected):
    assert ids(card(extra={counter: until(minutes * MINUTE, 0, 1)})) == expected


def test_an_uncorrectable_error_of_unknown_age_is_not_passed(card):
    result = card({"history": 20 * MINUTE}, extra={ECC: 1})
    assert (status(result, "gpu-memory-error"), result.code) == ("unknown", 3)


@pytest.mark.parametrize(
    ("model", "limit"), [("NVIDIA H100 80GB HBM3", 87), ("NVIDIA A100-SXM4-80GB", 84), ("Tesla V100-SXM2-16GB", 82)]
)
def test_a_card_is_hot_at_the_limit_of_its_model(card, model, limit):
    assert [ids(card(temp=celsius, modelName=model)) for celsius in (limit - 1, limit)] == [[], ["gpu-hot"]]


@pytest.mark.parametrize(("interval", "celsius"), [(180, 93), (30, between(330, 90, None, 93))])
def test_a_slow_scrape_or_a_gap_does_not_hide_heat(card, interval, celsius):
    assert ids(card({"interval": interval}, temp=celsius)) == ["gpu-hot"]


def test_a_hot_card_with_few_samples_is_not_passed(card):
    assert status(card({"history": MINUTE}, temp=93), "gpu-hot") == "unknown"


@pytest.mark.parametrize(("seconds", "expected"), [(240, []), (300, ["gpu-hot"])])
def test_a_card_must_be_hot_for_five_minutes(card, seconds, expected):
    assert ids(card(temp=until(seconds, 70, 90))) == expected


def test_one_cooler_sample_clears_a_hot_card(card):
    assert ids(card(temp=between(120, 120, 80, 90))) == []


@pytest.mark.parametrize(("pattern", "code"), [("gpu-*", 0), ("gpu-x*", 3)])
def test_a_pattern_passes_only_if_one_of_its_rules_has_data(check, pattern, code):
    assert check([node(gpus=1), pod("a/train", 1)], gpu("a/train"), f"check -A --only {pattern}").code == code
