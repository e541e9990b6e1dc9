"""What rules are told about cards and their history, from Prometheus, VictoriaMetrics and the exporters' pages."""

import math
import time
from concurrent.futures import Future
from urllib.parse import parse_qsl, urlsplit

import pytest

from kubectl_gputop.http.credentials import Credential, Credentials
from kubectl_gputop.http.endpoint import Endpoint
from kubectl_gputop.http.transport import HttpTransport
from kubectl_gputop.metrics.prometheus.client import PrometheusClient
from kubectl_gputop.metrics.prometheus.source import PrometheusSource
from kubectl_gputop.metrics.scrape import scrape_exporters
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.history import Aggregation, HistoryQuery
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.samples import CardQuery, MetricNeeds, MetricsRequest, Targets
from lab.monitoring import serve_pages
from lab.remote_write import TimeSeries
from lab.series import Line, page
from tests.support import DAY, HOUR, MINUTE, POWER, PREFIX, TEMP, USED, UTIL, XID, labels_of

MEMORY, CLOCK, ECC = PREFIX + "MEM_COPY_UTIL", PREFIX + "SM_CLOCK", PREFIX + "ECC_DBE_VOL_TOTAL"
DRAM, BLANK = "DCGM_FI_PROF_DRAM_ACTIVE", 2147483632
NEEDS = MetricNeeds(
    latest=frozenset({Metric.FAN}),
    cards=frozenset(
        {
            CardQuery(Metric.XID, 1, HOUR),
            CardQuery(Metric.TEMPERATURE, 85),
            CardQuery(Metric.UNCORRECTABLE_ECC, 1),
            CardQuery(Metric.REMAP_FAILED, 1),
            CardQuery(Metric.MEMORY_ACTIVITY),
            CardQuery(Metric.CLOCK_EVENTS),
            CardQuery(Metric.SM_CLOCK, 1000, 10 * MINUTE, Aggregation.MEAN),
        }
    ),
)
EXPORTERS = [
    (labels_of("a/old", host="old"), {UTIL: 9, MEMORY: 40, DRAM: 0.9, CLOCK: 1500, TEMP: 90, ECC: 0}),
    (labels_of("a/dram", host="dram"), {UTIL: 9, DRAM: 0.25, TEMP: 60, PREFIX + "CLOCK_THROTTLE_REASONS": 32}),
    (labels_of("a/mig", host="mig", GPU_I_ID="1"), {UTIL: 0, MEMORY: 0, DRAM: 1.02}),
    (
        labels_of("a/new", host="new"),
        {
            PREFIX + "GPU_UTIL_RATIO": 0.9,
            PREFIX + "MEMORY_UTIL_RATIO": 0.4,
            PREFIX + "SM_CLOCK_HERTZ": 1.5e9,
            PREFIX + "CLOCKS_EVENT_REASONS": 4,
            PREFIX + "FAN_SPEED": 55,
            ECC: 3,
        },
    ),
    (
        {"pod_name": "ancient", "pod_namespace": "a", "uuid": "GPU-1", "gpu": "0"},
        {"dcgm_gpu_utilization": 9, "dcgm_mem_copy_utilization": 40, "dcgm_sm_clock": 900},
    ),
    (
        {"uuid": "smi"},
        {
            "nvidia_smi_utilization_gpu_ratio": 0.9,
            "nvidia_smi_utilization_memory_ratio": 0.4,
            "nvidia_smi_clocks_current_sm_clock_hz": 1.5e9,
            "nvidia_smi_clocks_throttle_reasons_active": 8,
        },
    ),
    ({"hostname": "vm", "gpu_id": "0"}, {"gpu_gfx_activity": 9, "gpu_junction_temperature": 105}),
]
CARD_VALUES = {
    Metric.TEMPERATURE: {"GPU-old-0": 90, "GPU-dram-0": 60, "vm/0": 105},
    Metric.UNCORRECTABLE_ECC: {"GPU-old-0": 0, "GPU-new-0": 3},
    Metric.MEMORY_ACTIVITY: {"GPU-dram-0": 25, "GPU-mig-0": 100}
    | dict.fromkeys(("GPU-old-0", "GPU-new-0", "GPU-1", "smi"), 40),
    Metric.CLOCK_EVENTS: {"GPU-dram-0": 32, "GPU-new-0": 4, "smi": 8},
    Metric.SM_CLOCK: {"GPU-old-0": 1500, "GPU-new-0": 1500, "GPU-1": 900, "smi": 1500},
}


def transport_to(url):
    return HttpTransport(Endpoint(url, None), Credentials(lambda: Credential(None)), 30)


def source_at(url):
    return PrometheusSource(PrometheusClient(transport_to(url), "", "Prometheus", {}), time.time)


def read(source, **request):
    targets = Future()
    targets.set_result(Targets())
    return source.read(MetricsRequest(needs=NEEDS, **request), targets)


def samples(metric, labels, values, step=30):
    """A series whose last value is five seconds old."""
    start = time.time() - 5 - step * (len(values) - 1)
    points = [(start + step * position, value) for position, value in enumerate(values) if value is not None]
    return TimeSeries(metric=metric, labels=labels, samples=points)


def history(source, metric, seconds=5 * MINUTE, step=30, **query):
    query = HistoryQuery(metric=metric, seconds=seconds, step_seconds=step, end=time.time(), **query)
    return {series.device.card: [value for _, value in series.points] for series in source.history(query)}


def distinct_values(by_card):
    return {card: set(values) for card, values in by_card.items()}


def test_every_exporter_answers_in_our_units(store):
    store.write(samples(name, labels, [value] * 9) for labels, values in EXPORTERS for name, value in values.items())
    source = source_at(store.url)
    metrics = read(source, every_card=True)
    assert metrics.card_values == CARD_VALUES
    assert [sample.device.fan_percent for sample in metrics.samples if sample.pod == ("a", "new")] == [55]

    suspects = read(source).card_values
    assert suspects[Metric.TEMPERATURE].keys() == {"GPU-old-0", "vm/0"}
    assert suspects[Metric.SM_CLOCK].keys() == {"GPU-old-0", "GPU-new-0", "smi"}

    for metric, expected in CARD_VALUES.items():
        found = history(source, metric, cards=frozenset(expected))
        assert distinct_values(found) == {card: {value} for card, value in expected.items()}
    by_pod = history(source, Metric.MEMORY_ACTIVITY, pods=frozenset(("a", name) for name in ("old", "dram", "mig")))
    assert distinct_values(by_pod) == {"GPU-old-0": {40}, "GPU-dram-0": {25}, "GPU-mig-0": {100}}
    in_namespace = read(source, namespace="a", every_card=True).card_values
    assert in_namespace[Metric.SM_CLOCK] == {"GPU-old-0": 1500, "GPU-new-0": 1500, "GPU-1": 900}
    for metric in CARD_VALUES:  # A namespace merges its queries, and each value must come back under its own metric.
        expected = {card: value for card, value in CARD_VALUES[metric].items() if card not in ("smi", "vm/0")}
        assert in_namespace[metric] == expected


def test_the_exporters_pages_give_the_same_answers(cleanup):
    pages = [page(Line(name, labels, value) for name, value in values.items()) for labels, values in EXPORTERS]
    port = serve_pages(lambda path: pages[int(path.split("/")[6][0])], cleanup)
    pods = [Pod("gpu-operator", str(number), node="vm") for number in range(len(pages))]
    metrics = scrape_exporters(transport_to(f"http://127.0.0.1:{port}"), pods, NEEDS)
    assert metrics.card_values == CARD_VALUES
    assert len(metrics.samples) == len(pages)
    assert [sample.device.fan_percent for sample in metrics.samples if sample.pod == ("a", "new")] == [55]


def test_a_window_is_aggregated_and_neither_garbage_nor_a_larger_code_hides_a_value(store):
    cards = [labels_of("a/train", index) for index in range(4)]
    store.write(
        [
            *(samples(UTIL, labels, [90]) for labels in cards),
            samples(CLOCK, cards[0], [1000, 2000, 1000, 2000]),
            samples(CLOCK, cards[1], [1200, 20000, 1200, 1200, 1200, 1100]),
            samples(XID, cards[0], [0, 79, 0, 0]),
            samples(XID, cards[1], [0, BLANK, 48, 48]),
            # In each of these, the fault and the larger code after it fall into one step.
            samples(XID, cards[2], [79, 154, 154], step=0.002),
            samples(XID, cards[3] | {"err_code": "79"}, [79, None, None], step=0.002),
            samples(XID, cards[3] | {"err_code": "63"}, [63, None], step=0.002),
            samples(XID, cards[3] | {"err_code": "154"}, [154]),
        ]
    )
    source = source_at(store.url)
    card_values = read(source).card_values
    assert card_values[Metric.SM_CLOCK] == {"GPU-n1-0": 1500, "GPU-n1-1": 1100}
    assert card_values[Metric.XID] == {"GPU-n1-0": 79, "GPU-n1-1": 48, "GPU-n1-2": 154, "GPU-n1-3": 154}
    flagged = frozenset(card_values[Metric.XID])
    assert distinct_values(history(source, Metric.XID, 2 * HOUR, 15, aggregation=Aggregation.EACH, cards=flagged)) == {
        "GPU-n1-0": {0, 79},
        "GPU-n1-1": {0, 48},
        "GPU-n1-2": {79, 154},
        "GPU-n1-3": {63, 79, 154},
    }


@pytest.mark.parametrize(("seconds", "step"), [(DAY, DAY), (2 * DAY, DAY), (2 * HOUR, HOUR)])
def test_a_frontend_that_rounds_ranges_hides_no_recent_sample(prometheus, cleanup, seconds, step):
    def round_like_thanos(path):
        url = urlsplit(path)
        params = dict(parse_qsl(url.query))
        for name in params.keys() & {"start", "end"}:
            params[name] = math.floor(float(params[name]) / float(params["step"])) * float(params["step"])
        return prometheus.call(url.path, **params)

    prometheus.write(
        [
            samples(POWER, labels_of("a/train", 0), [70] * 200 + [600], step=MINUTE),
            samples(POWER, labels_of("a/train", 1), [500]),
        ]
    )
    source = source_at(f"http://127.0.0.1:{serve_pages(round_like_thanos, cleanup)}")
    found = history(source, Metric.POWER, seconds, step, aggregation=Aggregation.MAX, pods=frozenset({("a", "train")}))
    assert {card: values[-1] for card, values in found.items()} == {"GPU-n1-0": 600, "GPU-n1-1": 500}


def read_devices(store, pods=(), **request):
    """The devices by card and pod."""
    targets = Future()
    targets.set_result(Targets(gpu_pods=[Pod("a", name) for name in pods]))
    metrics = source_at(store.url).read(MetricsRequest(needs=MetricNeeds(recent_duty=True), **request), targets)
    return {(sample.device.card, sample.pod[1]): sample.device for sample in metrics.samples}


def test_a_read_neither_takes_the_previous_pods_mean_nor_loses_a_card_without_duty(store):
    store.write(
        [
            samples(UTIL, labels_of("a/ended", 0), [100] * 4 + [None] * 14),
            samples(UTIL, labels_of("a/new", 0), [10, 30]),
            samples(USED, labels_of("a/new", 0), [1, 2]),
            samples(USED, labels_of("a/blank", 1), [3]),
        ]
    )
    devices = read_devices(store)
    assert {
        key: (device.node, device.duty_percent, device.recent_duty_percent, device.memory_used_bytes / 2**20)
        for key, device in devices.items()
    } == {("GPU-n1-0", "new"): ("n1", 30, 20, 2), ("GPU-n1-1", "blank"): ("n1", None, None, 3)}


def test_one_job_gets_only_its_own_values_and_still_sees_who_else_is_on_its_card(store):
    duties = {("mine", 0): 40, ("neighbour", 0): 40, ("other", 1): 70}
    store.write(samples(UTIL, labels_of(f"a/{pod}", index), [duty]) for (pod, index), duty in duties.items())

    def duty_by_pod(*pods):
        devices = read_devices(store, pods, namespace="a", only_targets=True)
        return {pod: device.duty_percent for (_, pod), device in devices.items()}

    assert duty_by_pod("mine") == {"mine": 40, "neighbour": None, "other": None}
    # The labels of a pod without a duty series are unknown, so the whole namespace is read.
    assert duty_by_pod("mine", "silent") == {"mine": 40, "neighbour": 40, "other": 70}


@pytest.mark.parametrize(("count", "seconds"), [(2000, 15), (2001, 30)])
def test_a_large_cluster_is_read_less_often(prometheus, count, seconds):
    prometheus.write(samples(UTIL, labels_of("a/train", index), [50]) for index in range(count))
    source = source_at(prometheus.url)
    read(source)
    assert source.refresh_seconds == seconds


@pytest.mark.parametrize("earlier", [labels_of("b/train"), labels_of("a/train") | {"instance": "restarted"}])
def test_the_mean_is_not_that_of_a_pod_of_the_same_name_or_of_an_earlier_exporter(store, earlier):
    store.write([samples(UTIL, earlier, [100] * 4 + [None] * 14), samples(UTIL, labels_of("a/train"), [0, 0])])
    devices = read_devices(store)
    assert [device.recent_duty_percent for device in devices.values()] == [0]


def test_a_second_exporter_without_utilisation_is_read_too(store):
    with_pod = labels_of("a/train") | {"instance": "second"}
    store.write(
        [
            samples(UTIL, labels_of("a/other") | {"instance": "first"}, [90]),
            samples("DCGM_FI_PROF_GR_ENGINE_ACTIVE", with_pod, [0.8]),
            samples(USED, with_pod, [1]),
        ]
    )
    devices = read_devices(store)
    assert {pod: device.duty_percent for (_, pod), device in devices.items()} == {"other": 90, "train": 80}


def test_one_job_learns_the_unit_of_a_ratio_from_its_neighbours(store):
    duties = {"mine": 1, "other": 97, "third": 95}
    store.write(
        samples(PREFIX + "GPU_UTIL_RATIO", labels_of(f"a/{pod}", index), [duty])
        for index, (pod, duty) in enumerate(duties.items())
    )
    devices = read_devices(store, ["mine"], namespace="a", only_targets=True)
    assert devices["GPU-n1-0", "mine"].duty_percent == 1


def test_one_job_sees_the_xid_of_its_cards_previous_pod(store):
    old, new = labels_of("a/old"), labels_of("a/new")
    store.write([samples(XID, old, [79] + [None] * 40), samples(XID, new, [0]), samples(UTIL, new, [90])])
    targets = Future()
    targets.set_result(Targets(gpu_pods=[Pod("a", "new")]))
    metrics = source_at(store.url).read(MetricsRequest(needs=NEEDS, namespace="a", only_targets=True), targets)
    assert metrics.card_values[Metric.XID] == {"GPU-n1-0": 79}


def test_a_restarted_exporter_does_not_split_a_pods_history(store):
    first, second = (labels_of("a/train") | {"instance": name} for name in ("first", "second"))
    store.write([samples(POWER, first, [100, 200, 300, None, None]), samples(POWER, second, [250, 400, 400])])
    assert history(source_at(store.url), Metric.POWER, pods=frozenset({("a", "train")})) == {
        "GPU-n1-0": [100, 200, 300, 400, 400]
    }
