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


@pytest.mark.parametrize("code", [48, 64, 74, 79, 95, 119, 120, 140])
def test_a_new_hardware_xid_is_an_error(card, code):
    result = card(extra={XID: until(5 * MINUTE, 0, code)})
    assert (findings(result), result.items[0]["evidence"]["xid"], result.code) == ([("gpu-xid", "error")], code, 1)


@pytest.mark.parametrize("code", [13, 31, 43, 45, 68, 109])
def test_an_applications_xid_is_information(card, code):
    assert findings(card(extra={XID: until(5 * MINUTE, 0, code)})) == [("gpu-xid", "info")]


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


@pytest.mark.parametrize(("celsius", "expected"), [(86, []), (87, ["gpu-hot"])])
def test_a_card_is_hot_from_87_degrees(card, celsius, expected):
    assert ids(card(temp=celsius)) == expected


@pytest.mark.parametrize(("seconds", "expected"), [(240, []), (300, ["gpu-hot"])])
def test_a_card_must_be_hot_for_five_minutes(card, seconds, expected):
    assert ids(card(temp=until(seconds, 70, 90))) == expected


def test_one_cooler_sample_clears_a_hot_card(card):
    assert ids(card(temp=between(120, 120, 80, 90))) == []
