"""The ledger's chunks, its de-duplication and its joining of holdings."""

import pytest

from kubectl_gputop.accounting.prometheus import chunks
from kubectl_gputop.accounting.prometheus.chunks import Grid, read_in_chunks
from kubectl_gputop.accounting.prometheus.devices import Tenancy, TenancyKey
from kubectl_gputop.accounting.prometheus.duty import DutyReader
from kubectl_gputop.accounting.prometheus.kube_state import PodLife
from kubectl_gputop.accounting.prometheus.occupancy import mark_shared_cards
from kubectl_gputop.accounting.prometheus.records import holdings_of, record_of
from kubectl_gputop.accounting.prometheus.requests import count_requests
from kubectl_gputop.accounting.prometheus.spans import Stretch, coalesce, count_once
from kubectl_gputop.accounting.prometheus.windows import Chunk
from kubectl_gputop.metrics.exporters import DCGM_EXPORTER
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.errors import HttpError
from kubectl_gputop.model.ledger import LedgerQuery
from kubectl_gputop.model.units import DAY, HOUR

WEEK = Grid.of(LedgerQuery(start=0, end=7 * DAY))


def read_week(is_refused):
    answered, refused, fractions = [], [], []

    def read(windows):
        if is_refused(windows):
            refused.append(windows)
            raise HttpError(422, "too many samples")
        answered.extend(windows)

    return read_in_chunks(WEEK, read, fractions.append), sorted(answered), refused, fractions


def test_refused_chunks_shrink_until_each_window_is_read_once():
    missing, answered, refused, fractions = read_week(lambda windows: len(windows) > 4)
    assert (missing, answered, fractions[-1]) == ([], list(WEEK.windows), 1)
    assert len(refused) <= chunks.MAX_FAILURES // 4


def test_a_window_that_is_always_refused_is_missing():
    assert read_week(lambda windows: 50 * HOUR in windows)[0] == [(49 * HOUR, 50 * HOUR)]


def test_a_long_hole_takes_a_bounded_number_of_requests():
    [(start, end)], answered, refused, _ = read_week(lambda windows: windows[0] <= 5 * DAY and windows[-1] > 3 * DAY)
    assert start <= 3 * DAY and end == 5 * DAY and answered[0] == HOUR
    assert len(refused) <= chunks.MAX_FAILURES


def test_a_store_that_refuses_everything_is_an_error():
    with pytest.raises(HttpError):
        read_week(lambda windows: True)


def test_copies_count_once_and_fill_each_others_gaps():
    copies = [Stretch(0, 20, 0.25), Stretch(10, 30, 0.75), Stretch(25, 40)]
    assert [stretch[:3] for stretch in count_once(copies)] == [
        (0, 10, 0.25),
        (10, 20, 0.5),
        (20, 25, 0.75),
        (25, 30, 0.75),
        (30, 40, None),
    ]


def test_neighbours_are_joined_only_within_a_bucket():
    stretches = [Stretch(0, 30, 1), Stretch(30, 40, 0, 1), Stretch(40, 50, 1)]
    assert coalesce(stretches, 40) == [Stretch(0, 40, 0.75, 0.25), Stretch(40, 50, 1)]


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
    assert count_requests({"main": {resource: 2.0}}, {}, (), ("example.org/card",)) == expected


@pytest.mark.parametrize(("sidecars", "gpus"), [((), 2), (("init",), 3)])
def test_only_a_sidecar_adds_to_the_containers(sidecars, gpus):
    assert count_requests({"main": {"nvidia_com_gpu": 1.0}}, {"init": {"nvidia_com_gpu": 2.0}}, sidecars, ())[0] == gpus


def tenancy(start, end, pod="train"):
    key = TenancyKey(("ml", pod), None, "card", None)
    return Tenancy(key=key, schema=DCGM_EXPORTER, labels={}, stretches=[Stretch(start, end, 0.5)])


@pytest.mark.parametrize(("overlap", "is_share"), [(600, False), (601, True)])
def test_pods_share_a_card_if_they_overlap_for_longer_than_a_handover(overlap, is_share):
    tenancies = [tenancy(0, HOUR), tenancy(HOUR - overlap, DAY, "other")]
    mark_shared_cards(tenancies)
    assert [tenant.is_share for tenant in tenancies] == [is_share, is_share]


@pytest.mark.parametrize("requests", [{"node": "a", "containers": {"main": {"nvidia_com_gpu": 1.0}}}, {}])
def test_the_exporter_tells_the_time_before_kube_state_metrics_was_installed(requests):
    life = PodLife(
        pod=("ml", "train"), uid="1", pod_label="pod", listed=[(2 * HOUR, DAY)], ended_at=5 * HOUR, **requests
    )
    [holding] = holdings_of([life], [tenancy(0, 6 * HOUR)], [(0, DAY)], ())
    record = record_of(life.pod, holding, None, WEEK, with_timeline=False)
    assert (record.uid, record.hours.held, record.hours.busy) == ("1", 5, 2.5)


def test_a_sidecar_counts_beside_the_init_containers_after_it():
    init = {"setup": {"nvidia_com_gpu": 4.0}, "proxy": {"nvidia_com_gpu": 1.0}}
    assert count_requests({"main": {"nvidia_com_gpu": 2.0}}, init, ["proxy"], ())[0] == 5


def test_samples_at_or_below_the_threshold_are_idle():
    reader = DutyReader(Chunk(None, WEEK, WEEK.windows), DCGM_EXPORTER, Metric.DUTY, 5)
    points, starts, ends = [(0, 5), (60, 6), (120, 89), (180, 100)], [0, 60, 120, 180], [60, 120, 180, 240]
    assert list(reader._from_samples(points, starts, ends, 1)) == [Stretch(0, 240, 0.5, 0.25)]


def test_energy_is_power_times_time():
    card = tenancy(0, 2 * HOUR)
    card.stretches = [Stretch(0, 2 * HOUR, 0.5, 0, 600)]
    [holding] = holdings_of([], [card], [(0, DAY)], ())
    assert record_of(card.key.pod, holding, None, WEEK, with_timeline=False).hours.energy_kwh == 1.2
