"""From listed pods, allocations and the pods that exist to the ledger's records. Times are in hours."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubectl_gputop.accounting.allocations import Allocation
from kubectl_gputop.accounting.listed_pods import ListedPod
from kubectl_gputop.accounting.pod_records import build_records
from kubectl_gputop.accounting.time_intervals import Measurement
from kubectl_gputop.metrics.exporters import DCGM_EXPORTER
from kubectl_gputop.model.cluster import ClusterState
from kubectl_gputop.model.ledger import ExistingPod, Hours, LedgerQuery
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.units import DAY, HOUR

POD = ("ml", "train")


def on_card(start, end, card="card", busy=0.5, idle=0, watts=None, **more):
    measurements = [Measurement(start * HOUR, end * HOUR, busy, idle, watts)]
    return Allocation(pod=POD, device=(card, None), schema=DCGM_EXPORTER, labels={}, measurements=measurements, **more)


def listed(start, end, uid="1", gpus=1, **more):
    requests = {"node": "n1", "containers": {"main": {"nvidia_com_gpu": float(gpus)}}} if gpus else {}
    return ListedPod(pod=POD, uid=uid, listed=[(start * HOUR, end * HOUR)], **requests, **more)


def existing(start, end=math.inf, has_controller=True):
    times = {"start": start * HOUR, "end": end * HOUR}
    return {POD: ExistingPod(uid="now", node="n1", gpus=1, shares=0, has_controller=has_controller, **times)}


def records(pods=(), allocations=(), missing=(), **query):
    return list(build_records(pods, allocations, LedgerQuery(start=0, end=DAY, **query), missing))


def held(*arguments, **query):
    return {record.uid: record.hours.held for record in records(*arguments, **query)}


def test_hours_and_energy_follow_from_the_measurements():
    [record] = records([listed(0, 4, gpus=2)], [on_card(1, 3, busy=0.75, idle=0.25, watts=600)])
    assert record.hours == Hours(held=8, sampled=2, busy=1.5, idle=0.5, energy_kwh=1.2)
    assert (record.gpus, record.first_at, record.last_at, record.node) == (2, 0, 4 * HOUR, "n1")


def test_a_pod_holds_nothing_once_it_has_ended():
    [record] = records([listed(0, 9, ended_at=2 * HOUR, outcome="Failed")], [on_card(0, 9)])
    assert (record.hours.held, record.hours.sampled, record.outcome) == (2, 2, "Failed")


def test_the_mean_of_more_cards_than_were_requested_speaks_for_those():
    [record] = records([listed(0, 2)], [on_card(0, 2, "a", busy=1), on_card(0, 2, "b", busy=0, idle=1)])
    assert record.hours == Hours(held=2, sampled=2, busy=1, idle=1)


@pytest.mark.parametrize("pods", [[], [listed(0, 2)]])
def test_a_share_has_only_its_time(pods):
    [record] = records(pods, [on_card(0, 2, watts=600, is_share=True)])
    assert (record.hours, record.gpus, record.shares) == (Hours(shares=2), 0, 1)


def test_an_outage_is_held_and_not_sampled():
    [record] = records([], [on_card(0, 2, outages=[(2 * HOUR, 3 * HOUR)])])
    assert (record.hours.held, record.hours.sampled, record.hours.energy_kwh) == (3, 2, None)


def test_time_that_could_not_be_read_is_left_out():
    assert held([listed(0, 5)], [], [(HOUR, 3 * HOUR)]) == {"1": 3}


@pytest.mark.parametrize("gpus", [1, 0])
def test_the_exporter_tells_the_time_before_kube_state_metrics_was_installed(gpus):
    [record] = records([listed(2, 24, gpus=gpus, ended_at=5 * HOUR)], [on_card(0, 6)])
    assert (record.uid, record.hours.held, record.hours.busy) == ("1", 5, 2.5)


@pytest.mark.parametrize(("seconds", "counted"), [(300, 0), (301, 301)])
def test_the_exporter_may_outlast_the_listing_by_a_scrape(seconds, counted):
    assert held([listed(0, 1)], [on_card(0, 1 + seconds / HOUR)]) == {"1": pytest.approx(1 + counted / HOUR)}


def test_a_pod_that_still_runs_is_held_from_the_moment_at_which_kube_state_metrics_stops():
    pod = Pod(namespace="ml", name="train", uid="1", phase="Running", status="Running", started_at=1)
    cluster = ClusterState(context="", current_jobs=(), pods=[pod], nodes=())
    series = [listed(0, 23.95)], [on_card(0, 24)]
    assert held(*series, cluster=lambda: cluster) == {"1": pytest.approx(24)}
    assert held(*series) == {"1": pytest.approx(23.95)}


def test_a_period_that_ends_just_inside_an_outage_of_kube_state_metrics_loses_nothing():
    assert held([listed(0, 23.95)], [on_card(0, 24.25)]) == {"1": pytest.approx(24)}


@pytest.mark.parametrize("gpus", [1, 0])
def test_two_pods_of_one_name_divide_their_card(gpus):
    assert held([listed(2, 5, "2", gpus), listed(0, 2.5, "1", gpus)], [on_card(0, 5)]) == {"1": 2, "2": 3}


@pytest.mark.parametrize("pods", [[], [listed(0, 24, uid=None)]])
def test_an_existing_pod_is_told_from_an_earlier_one_without_uids(pods):
    assert held(pods, [on_card(0, 24)], existing_pods=existing(20)) == {None: 20, "now": 4}


def test_an_existing_pod_is_held_also_where_there_are_no_series():
    [record] = records([listed(20, 24, "now")], [on_card(20, 24)], existing_pods=existing(-5, 22))
    assert (record.uid, record.hours.held, record.hours.sampled) == ("now", 22, 2)


@pytest.mark.parametrize(("seconds", "count"), [(599, 1), (601, 2)])
def test_a_series_that_begins_just_before_its_pod_is_no_earlier_pod(seconds, count):
    assert len(records([], [on_card(2 - seconds / HOUR, 24)], existing_pods=existing(2))) == count


@pytest.mark.parametrize(("uid", "expected"), [(None, {"now": 4}), ("now", {"now": 4}), ("old", {"old": 20, "now": 4})])
def test_only_a_uid_shows_that_a_bare_pod_had_a_predecessor(uid, expected):
    assert held([], [on_card(0, 24, uid=uid)], existing_pods=existing(20, has_controller=False)) == expected


@pytest.mark.parametrize("elsewhere", [{"node": "n2"}, {"node": "n1", "uid": "old"}])
def test_an_earlier_pods_lingering_series_is_not_the_existing_pods(elsewhere):
    cards = [on_card(20, 24, "a", busy=1, node="n1"), on_card(0, 24, "b", busy=0, **elsewhere)]
    assert records([], cards, existing_pods=existing(20))[-1].hours.mean_duty_percent == 100


def test_the_last_sample_from_before_a_pods_start_is_not_its_own():
    cards = [on_card(0, 20.01, busy=0), on_card(20.01, 24, busy=1)]
    assert records([], cards, existing_pods=existing(20))[-1].hours.mean_duty_percent == pytest.approx(100)


@given(st.integers(0, 23), st.integers(1, 24), st.integers(1, 8))
def test_the_buckets_add_up_to_the_hours(start, length, gpus):
    [record] = records([listed(start, start + length, gpus=gpus)], [on_card(start, start + length)], with_timeline=True)
    hours = min(length, 24 - start)
    assert sum(bucket.held for bucket in record.buckets) == pytest.approx(gpus * hours)
    assert sum(bucket.busy for bucket in record.buckets) == pytest.approx(hours / 2)
