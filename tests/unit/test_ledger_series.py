"""From the summaries and samples of series to measurements, allocations and requests."""

import pytest

from kubectl_gputop.accounting.allocations import find_allocations, find_silences, mark_outages, mark_shared_cards
from kubectl_gputop.accounting.duty import DutyTally, with_watts
from kubectl_gputop.accounting.listed_pods import ListedPod, bound_requests, controllers_of, values_of
from kubectl_gputop.accounting.time_intervals import Measurement
from kubectl_gputop.accounting.windows import SampleCounts, Spacing
from kubectl_gputop.metrics.exporters import DCGM_EXPORTER, EXPORTERS
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.ledger import ExistingPod, LedgerQuery
from kubectl_gputop.model.units import DAY, HOUR

QUERY = LedgerQuery(start=0, end=7 * DAY)
KEY = frozenset({("job", "dcgm"), ("namespace", "ml"), ("pod", "train")})
SECOND = 2 * HOUR
"""The end of the second window, which is the only one of the chunk."""
BLANK = 0x7FFFFFF0


def counts(*by_window):
    row = {(index + 1) * HOUR: count for index, count in enumerate(by_window) if count}
    steady = {frozenset({*KEY, ("gpu", "1")}): dict.fromkeys((HOUR, SECOND, 3 * HOUR), 60)}
    return SampleCounts({KEY: row} | steady, range(SECOND, SECOND + 1, HOUR), {"dcgm": Spacing(60, 60)})


def summarised(low, mean, high, samples=(60, 60, 60), metric=Metric.DUTY, query=QUERY):
    tally = DutyTally(query, counts(*samples), DCGM_EXPORTER, metric)
    tally.add_summaries([KEY], *({KEY: {SECOND: value}} for value in (low, mean, high)))
    return tally


def minutes(*values, first=HOUR + 600):
    return [(first + 60 * index, value) for index, value in enumerate(values) if value is not None]


@pytest.mark.parametrize(
    ("samples", "is_filled"), [((60, 60, 60), True), ((60, 59, 60), False), ((0, 60, 60), False), ((60, 60, 0), False)]
)
def test_a_series_fills_a_window_if_it_has_every_sample_and_goes_on_at_both_ends(samples, is_filled):
    expected = ({KEY: [(HOUR, SECOND)]}, {}) if is_filled else ({}, {SECOND: {KEY}})
    assert counts(*samples).split([KEY]) == expected


def test_one_failed_scrape_is_no_gap_and_two_are():
    points = minutes(1, 1, 1, None, 1, None, None, 1, 1, first=4000)
    assert counts(0, 6, 0).covered(KEY, SECOND, points) == [(4000, 4300), (4420, 4540)]


@pytest.mark.parametrize(("low", "mean", "high", "idle"), [(0, 2, 5, 1), (6, 50, 90, 0)])
def test_a_filled_window_is_wholly_idle_or_wholly_not(low, mean, high, idle):
    assert summarised(low, mean, high).measurements == {KEY: [Measurement(HOUR, SECOND, mean / 100, idle)]}


def test_a_partly_idle_window_waits_for_its_fraction():
    tally = summarised(5, 5.5, 6)
    assert not tally.measurements
    tally.add_idle_fractions(1, {KEY: {SECOND: 0.25}})
    assert tally.measurements == {KEY: [Measurement(HOUR, SECOND, 0.055, 0.25)]}


def test_engine_activity_is_a_ratio():
    tally = summarised(0.25, 0.5, 0.75, metric=Metric.ENGINE)
    assert tally.measurements == {KEY: [Measurement(HOUR, SECOND, 0.5, 0)]}


@pytest.mark.parametrize("summary", [(-1, 50, 90), (10, 50, BLANK), (10, 50, 90, (60, 30, 60))])
def test_a_window_with_garbage_or_a_gap_needs_its_samples(summary):
    tally = summarised(*summary)
    assert (tally.measurements, tally.irregular) == ({}, {SECOND: {KEY}})


def test_samples_at_or_below_the_threshold_are_idle_and_garbage_is_unknown():
    tally = summarised(5, 50, BLANK, (0, 5, 0))
    tally.add_samples(KEY, SECOND, minutes(5, 6, 89, 100, BLANK, first=4000))
    assert tally.measurements == {KEY: [Measurement(4000, 4240, 0.5, 0.25), Measurement(4240, 4300, None, 0)]}


def test_samples_from_outside_an_existing_pods_time_are_measured_apart():
    pod = ExistingPod(uid="1", node="n1", start=4030, end=4150, gpus=1, shares=0, has_controller=True)
    tally = summarised(10, 50, 90, query=LedgerQuery(start=0, end=7 * DAY, existing_pods={("ml", "train"): pod}))
    assert tally.irregular == {SECOND: {KEY}}
    tally.add_samples(KEY, SECOND, minutes(10, 80, 80, 20, first=4000))
    assert [measurement[:3] for measurement in tally.measurements[KEY]] == [
        (4000, 4060, 0.1),
        (4060, 4180, 0.8),
        (4180, 4240, 0.2),
    ]


def test_a_window_without_power_has_that_of_the_others():
    measurements = [Measurement(start, start + HOUR) for start in (0, HOUR, SECOND)]
    powered = with_watts(measurements, {HOUR: 100, SECOND: 300}, HOUR)
    assert [measurement.watts for measurement in powered] == [100, 300, 200]


def card(pod="train", **more):
    return {"UUID": "card", "Hostname": "n1", "namespace": "ml", "pod": pod} | more


def allocations(*label_sets, query=QUERY):
    found = find_allocations([(DCGM_EXPORTER, frozenset(labels.items())) for labels in label_sets], query)
    return [allocation for allocation, _ in found.values()]


def test_copies_of_a_series_share_an_allocation():
    first, second = allocations(card(), card("scraper-0", exported_pod="train", modelName="L4"))
    assert first is second
    assert (first.pod, first.node, first.model, first.is_share) == (("ml", "train"), "n1", "L4", False)


def test_the_exporter_holds_no_free_card():
    held = card("scraper-0", exported_pod="train", UUID="other")
    found = allocations(held, card("scraper-0"), card("dcgm-exporter-x7k2p"), card(""))
    assert [allocation.pod[1] for allocation in found] == ["train"]


@pytest.mark.parametrize("scope", [{"namespace": "other"}, {"pod_prefixes": ("serve",)}])
def test_only_the_pods_of_the_query_count(scope):
    assert allocations(card(), query=LedgerQuery(start=0, end=DAY, **scope)) == []


@pytest.mark.parametrize("labels", [{"GPU_I_ID": "1"}, {"vgpu": "3"}])
def test_slices_and_virtual_gpus_are_shares(labels):
    assert allocations(card(**labels))[0].is_share


def measured(pod, *intervals):
    [allocation] = allocations(card(pod))
    allocation.measurements = [Measurement(*interval) for interval in intervals]
    return allocation


@pytest.mark.parametrize(("overlap", "is_share"), [(600, False), (601, True)])
def test_pods_share_a_card_if_they_overlap_for_longer_than_a_handover(overlap, is_share):
    both = [measured("train", (0, HOUR)), measured("other", (HOUR - overlap, DAY))]
    mark_shared_cards(both)
    assert [allocation.is_share for allocation in both] == [is_share, is_share]


def test_only_gaps_that_are_long_enough_for_a_release_are_asked_about():
    allocation = measured("train")
    silences = find_silences([(allocation, [(100, 120), (1000, 2000)])])
    assert (list(silences.values()), allocation.outages) == ([[(allocation, (1000, 2000))]], [(100, 120)])


def test_the_fullest_window_of_short_series_is_not_full():
    rows = {KEY: dict.fromkeys((HOUR, SECOND, 3 * HOUR), 2)}
    assert not SampleCounts(rows, range(SECOND, SECOND + 1, HOUR), {"dcgm": Spacing(15, 15)}).fills(KEY, SECOND)


@pytest.mark.parametrize(("reporting", "outages"), [([card("")], []), ([card(UUID="other")], [(1, 2)]), ([], [(1, 2)])])
def test_a_gap_is_an_outage_if_the_card_had_no_series(reporting, outages):
    allocation = measured("train")
    mark_outages(DCGM_EXPORTER, [(allocation, (1, 2))], reporting)
    assert allocation.outages == outages


def test_where_free_cards_have_no_series_one_silent_card_is_no_outage():
    schema, allocation = next(schema for schema in EXPORTERS if not schema.covers_free_gpus), measured("train")
    mark_outages(schema, [(allocation, (1, 2))], [{schema.uuid_labels[0]: "other"}])
    assert allocation.outages == []


def requested(main, init=None, sidecars=(), gpu_resources=()):
    containers = {"containers": {"main": main}, "init_containers": init or {}}
    return ListedPod(pod=("ml", "train"), uid="1", sidecars=set(sidecars), **containers).requested(gpu_resources)[:2]


@pytest.mark.parametrize(
    ("resource", "expected"),
    [
        ("nvidia_com_gpu", (2, 0)),
        ("nvidia_com_a100", (2, 0)),
        ("example_org_card", (2, 0)),
        ("nvidia_com_mig_1g_10gb", (0, 2)),
        ("nvidia_com_gpu_shared", (0, 2)),
        ("nvidia_com_gpumem", (0, 1)),
        ("nvidia_com_hostdev", (0, 0)),
    ],
)
def test_sanitised_resources_count_as_gpus_or_shares(resource, expected):
    assert requested({resource: 2.0}, gpu_resources=("example.org/card",)) == expected


@pytest.mark.parametrize(("sidecars", "gpus"), [((), 2), (("init",), 3)])
def test_only_a_sidecar_adds_to_the_containers(sidecars, gpus):
    assert requested({"nvidia_com_gpu": 1.0}, {"init": {"nvidia_com_gpu": 2.0}}, sidecars)[0] == gpus


def test_a_sidecar_counts_beside_the_init_containers_after_it():
    init = {"setup": {"nvidia_com_gpu": 4.0}, "proxy": {"nvidia_com_gpu": 1.0}}
    assert requested({"nvidia_com_gpu": 2.0}, init, ["proxy"])[0] == 5


def test_only_requests_for_gpus_of_pods_with_a_node_count():
    series = [
        {"pod": "bound", "node": "n1"},
        {"pod": "waiting"},
        {"pod": "network", "node": "n1", "resource": "nvidia_com_hostdev"},
        {"pod": "renamed", "instance": "b", "node": "its-own", "exported_node": "n1"},
        {"pod": "renamed-and-waiting", "instance": "b", "node": "its-own"},
    ]
    keys = [frozenset(({"namespace": "ml", "resource": "nvidia_com_gpu"} | labels).items()) for labels in series]
    assert [labels["pod"] for labels in bound_requests(keys, QUERY).values()] == ["bound", "renamed"]


def test_an_owner_counts_only_if_it_is_the_controller():
    job = {"owner_kind": "Job", "owner_name": "train"}
    assert controllers_of(job) == (("Job", "train"),)
    assert controllers_of(job | {"owner_is_controller": "false"}) == controllers_of({"owner_kind": "<none>"}) == ()


@pytest.mark.parametrize("label", ["label_example_org_cost_centre", "label_example_org_costCentre"])
def test_a_key_is_found_in_either_spelling(label):
    assert values_of({label: "7"}, "label_", ["example.org/costCentre", "team"]) == {"example.org/costCentre": "7"}
