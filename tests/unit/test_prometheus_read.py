"""The rounds of a read and the range queries, on written replies."""

import itertools
import json
import math
import re
import time
from concurrent.futures import Future

import pytest

from kubectl_gputop.metrics.exporters import DCGM_EXPORTER, EXPORTERS
from kubectl_gputop.metrics.identity import CardIdentities
from kubectl_gputop.metrics.prometheus.client import PrometheusClient
from kubectl_gputop.metrics.prometheus.instant import InstantResults
from kubectl_gputop.metrics.prometheus.queries import InstantQuery, Yields
from kubectl_gputop.metrics.prometheus.rounds import Rounds
from kubectl_gputop.metrics.prometheus.source import PrometheusSource
from kubectl_gputop.model.devices import Metric
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.history import Aggregation, HistoryQuery
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.samples import CardQuery, MetricNeeds, MetricsRequest, Targets
from kubectl_gputop.model.units import MIB
from tests.support import labels_of

NOW, BLANK = 1_800_000_000, 2147483632
POD = ("a", "train")
DETAILED = labels_of("a/train")
LABELS = labels_of("a/train", modelName=None)
CARD = {"UUID": "GPU-n1-0"}
TIMES, DUTY = r"\(timestamp\(DCGM_FI_DEV_GPU_UTIL\b", r"\)\(DCGM_FI_DEV_GPU_UTIL\b"
OTHER_SPELLINGS = r"{(exported_pod|exported_pod_name|pod_name|uuid)=~"
ONE_GPU = {TIMES: [(DETAILED, NOW - 5)], DUTY: [(LABELS, 90)]}
XIDS = MetricNeeds(cards=frozenset({CardQuery(Metric.XID, 1, 3600)}))


@pytest.fixture(autouse=True)
def fixed_clock(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: NOW)


class Server:
    """Answers a query with the rows of the first pattern that its text and time match, and otherwise with none.

    A row is labels and a value, or labels and a list of points.
    """

    address, timeout = "the server", 30

    def __init__(self, rows_by_pattern, ahead=0, **envelope):
        self._rows = {r"^vector\(time": [({}, NOW + ahead)], OTHER_SPELLINGS: [], **rows_by_pattern}
        self._envelope, self.queries = envelope, []
        self.source = PrometheusSource(PrometheusClient(self, "", "Prometheus", {}), time.time)

    def request(self, path, params, headers, timeout):
        query = f"{params['query']} at {params.get('time', 'each step')}"
        self.queries.append(query)
        rows = next((rows for pattern, rows in self._rows.items() if re.search(pattern, query)), [])
        result = [
            {"metric": labels, "values": [[at, str(value)] for at, value in values]}
            if isinstance(values, list)
            else {"metric": labels, "value": [NOW, str(values)]}
            for labels, values in rows
        ]
        return json.dumps({"status": "success", "data": {"result": result}, **self._envelope}).encode()

    def read(self, pods=(), **request):
        targets = Future()
        targets.set_result(Targets(gpu_pods=[Pod("a", name, node="n1", phase="Running") for name in pods]))
        return self.source.read(MetricsRequest(**request), targets)

    def history(self, metric=Metric.DUTY, **query):
        query = {"seconds": 60, "step_seconds": 30, "end": NOW, "pods": frozenset({POD})} | query
        return [
            (series.device.key, series.points) for series in self.source.history(HistoryQuery(metric=metric, **query))
        ]

    def asked(self, pattern):
        return [query for query in self.queries if re.search(pattern, query)]


def reply(*rows):
    return {json.dumps(labels).encode(): value for labels, value in rows}


def query(yields, metric=Metric.DUTY, **more):
    return InstantQuery(DCGM_EXPORTER, yields, "", metric, **more)


def results_of(*replies):
    results = InstantResults()
    for pair in replies:
        results.add(*pair)
    return results


def devices(*all_labels, duty=90):
    times, duties = (reply(*((labels, value) for labels in all_labels)) for value in (NOW, duty))
    return results_of((query(Yields.SCRAPE_TIME), times), (query(Yields.LATEST_VALUE), duties))


def gaps(results, schemas=(DCGM_EXPORTER,), **request):
    return [gap.text for gap in Rounds(MetricsRequest(**request), schemas, ()).gaps(results)]


def test_replies_join_in_any_order_however_they_spell_their_labels():
    replies = [
        (query(Yields.SCRAPE_TIME), reply((DETAILED, NOW - 5))),
        (query(Yields.RECENT_MEAN), reply((LABELS, 70), (LABELS | {"pod": "ended"}, 10))),
        (query(Yields.LATEST_VALUE, Metric.MEMORY_USED), reply((dict(reversed(LABELS.items())), 10))),
        (query(Yields.LATEST_VALUE, Metric.MEMORY_FREE), reply((LABELS, 80))),
        (query(Yields.RESERVED_MEMORY), reply(({"Hostname": "n1", "modelName": DETAILED["modelName"]}, 5), ({}, 7))),
    ]
    for order in itertools.permutations(replies):
        (sample,), _ = results_of(*order, (query(Yields.LATEST_VALUE), reply((LABELS, 90)))).join()
        device = sample.device
        assert (sample.pod, device.model, device.sampled_at) == (POD, DETAILED["modelName"], NOW - 5)
        assert (device.duty_percent, device.recent_duty_percent, device.memory_total_bytes) == (90, 70, 95 * MIB)


def test_a_card_has_its_highest_valid_value_and_a_metric_without_series_is_absent():
    temperatures = reply((CARD, 80), ({"uuid": "GPU-n1-0"}, 70), ({"UUID": "GPU-n1-1"}, math.nan), ({}, 99))
    results = results_of(
        (query(Yields.CARD_VALUE, Metric.TEMPERATURE), temperatures), (query(Yields.CARD_VALUE, Metric.XID), {})
    )
    assert results.card_values(CardIdentities()) == {Metric.TEMPERATURE: {"GPU-n1-0": 80}}


@pytest.mark.parametrize("order", [1, -1])
def test_garbage_spoils_the_other_reply_about_its_window_too(order):
    window = query(Yields.CARD_VALUE, Metric.SM_CLOCK, unfiltered=True)
    results = results_of(*[(window, reply((CARD, 5000))), (window, reply((CARD, 20000)))][::order])
    assert results.card_values(CardIdentities()) == {}


def test_an_earlier_read_only_fills_in_the_card_values_of_adopted_series():
    temperature, other = query(Yields.CARD_VALUE, Metric.TEMPERATURE), [labels_of("a/train", n) for n in range(3)]
    results, earlier = results_of((temperature, reply((CARD, 50)))), devices(*other)
    earlier.add(temperature, reply(*(({"UUID": labels["UUID"]}, 90) for labels in other)))
    results.adopt(earlier, lambda series: series.labels["gpu"] != "2")
    assert results.card_values(CardIdentities()) == {Metric.TEMPERATURE: {"GPU-n1-0": 50, "GPU-n1-1": 90}}


def test_usual_devices_leave_no_gap():
    assert gaps(devices(LABELS, labels_of("a/train", 1)), needs=XIDS) == []


@pytest.mark.parametrize(("count", "is_named"), [(20, True), (21, False)])
def test_a_few_cards_with_slices_are_asked_for_by_name(count, is_named):
    texts = gaps(devices(*(labels_of("a/train", index, GPU_I_ID="1") for index in range(count))))
    assert {"UUID=~" in text for text in texts} == {is_named}


def test_cards_without_a_uuid_are_asked_for_by_their_position():
    (text,) = gaps(devices(labels_of("a/train", UUID=None)), needs=XIDS)
    assert re.match(r"\(max by\(UUID,uuid,Hostname,.*,gpu,.*XID", text)


@pytest.mark.parametrize(("duty", "count"), [(5, 4), (6, 0)])
def test_every_exporter_is_asked_about_an_idle_card_of_a_namespace(duty, count):
    assert len(gaps(devices(LABELS, duty=duty), EXPORTERS[:2], namespace="a")) == count


def test_a_healthy_cluster_is_asked_nothing_twice_and_nothing_but_the_first_round():
    server = Server(ONE_GPU)
    metrics = server.read(needs=XIDS)
    assert [sample.device.duty_percent for sample in metrics.samples] == [90]
    assert (metrics.exporters, metrics.warnings) == (("dcgm-exporter",), ())
    rounds = Rounds(MetricsRequest(needs=XIDS), [DCGM_EXPORTER], ())
    first_round = [f"{first.text} at {NOW}.000" for first in (*rounds.devices(), *rounds.values())]
    assert sorted(server.asked(r"^(?!1 at|vector|label_replace\(count)")) == sorted(first_round)


def test_a_window_with_garbage_is_asked_for_again_with_a_filter():
    server = Server(ONE_GPU | {r"XID_ERRORS\[3600s\]\)<=": [(CARD, 48)], "XID_ERRORS": [(CARD, BLANK)]})
    assert server.read(needs=XIDS).card_values == {Metric.XID: {"GPU-n1-0": 48}}


def test_one_job_gets_its_values_from_one_tagged_query():
    tagged = [
        (LABELS | {"gputop": f"LATEST_VALUE:{name}"}, value) for name, value in (("DUTY", 40), ("MEMORY_USED", 2))
    ]
    server = Server({TIMES: ONE_GPU[TIMES], 'pod=~"train"': tagged})
    (sample,) = server.read(["train"], namespace="a", only_targets=True).samples
    assert (sample.device.duty_percent, sample.device.memory_used_bytes) == (40, 2 * MIB)
    assert len(server.asked("FB_USED{")) == 1


def test_another_exporter_is_noticed_read_and_remembered():
    ratio = {TIMES.replace(r"\b", "_RATIO"): ONE_GPU[TIMES], DUTY.replace(r"\b", "_RATIO"): [(LABELS, 0.9)]}
    server = Server(ratio | {r"^label_replace\(count": [({"gputop": "1"}, 1)]})
    assert [sample.device.duty_percent for sample in server.read().samples] == [90]
    assert server.source.schemas == {EXPORTERS[1]}


def test_the_node_of_a_pod_without_series_is_read_beyond_the_namespace():
    unnamed = labels_of(None, 1)
    server = Server({TIMES + '{Hostname=~"n1"': [(unnamed, NOW)], **ONE_GPU})
    assert [sample.pod for sample in server.read(["train"], namespace="a").samples] == [POD]
    assert server.asked("Hostname=~") == []
    assert [sample.pod for sample in server.read(["train", "silent"], namespace="a").samples] == [POD, None]


def test_a_clock_that_is_ahead_repeats_the_read_and_shifts_its_times():
    server = Server({f"{TIMES}.* at {NOW + 600}": [(DETAILED, NOW + 595)]}, ahead=600)
    metrics = server.read()
    assert ([sample.device.sampled_at for sample in metrics.samples], metrics.clock_offset_seconds) == ([NOW - 5], 600)


@pytest.mark.parametrize(("age", "samples"), [(400, [(90, 600)]), (601, [])])
def test_a_slow_targets_sample_is_fetched_from_before_the_lookback_while_it_counts(age, samples):
    earlier = {f"{TIMES}.* at {NOW - 300}": [(DETAILED, NOW - age)], f"{DUTY}.* at {NOW - 300}": [(LABELS, 90)]}
    raw = [(LABELS, [(NOW - age - ago, 90) for ago in (600, 300, 0)])]
    metrics = Server(earlier | {"^topk": [(LABELS, 1)], "^DCGM_FI_DEV_GPU_UTIL": raw}).read()
    assert [(sample.device.duty_percent, sample.fresh_seconds) for sample in metrics.samples] == samples


@pytest.mark.parametrize(
    ("server", "warning"),
    [
        (lambda: Server({}), "no GPU series"),
        (lambda: Server(ONE_GPU, warnings=["a store is down"]), "a store is down"),
        (lambda: Server(ONE_GPU | {"FB_USED\\)": [({"gpu": 0}, 1)]}), "malformed series"),
    ],
)
def test_an_empty_or_partial_answer_says_so(server, warning):
    (found,) = server().read().warnings
    assert warning in found.message


def points(*values, end=NOW):
    return [(end - 30 * ago, value) for ago, value in enumerate(reversed(values))][::-1]


def test_history_has_the_highest_copy_in_our_units_without_garbage():
    copies = [(LABELS | {"instance": name}, points(*values)) for name, values in (("x", (1, 5, -1)), ("y", (2, 3, -1)))]
    found = Server({"FB_USED": copies}).history(Metric.MEMORY_USED, seconds=90)
    assert found == [(("GPU-n1-0", None), points(2 * MIB, 5 * MIB, end=NOW - 30))]


def test_history_is_in_the_api_servers_time():
    server = Server({"UTIL.*each step": [(LABELS, points(1, 2, end=NOW + 600))]}, ahead=600)
    server.read()
    assert server.history() == [(("GPU-n1-0", None), points(1, 2))]


def test_engine_activity_stands_in_only_for_a_slice_or_a_card_without_duty():
    part = labels_of("a/train", 1, GPU_I_ID="7")
    duty, engine = [(LABELS, points(90, BLANK)), (part, points(0, 0))], [(LABELS, points(0.1)), (part, points(0.8))]
    assert Server({"GPU_UTIL": duty, "ENGINE": engine}).history() == [
        (("GPU-n1-0", None), points(90, end=NOW - 30)),
        (("GPU-n1-1", 7), points(80)),
    ]


def test_a_stand_in_is_asked_for_only_where_the_metric_is_missing():
    server = Server({"MEM_COPY": [(LABELS, points(40))], "DRAM": [(labels_of("a/other", 1), points(0.25))]})
    found = server.history(Metric.MEMORY_ACTIVITY, pods=frozenset({POD, ("a", "other")}))
    assert found == [(("GPU-n1-0", None), points(40)), (("GPU-n1-1", None), points(25))]
    assert server.asked("DRAM.*train") == []


def test_a_range_that_was_rounded_down_gets_the_latest_value_too():
    server = Server({"POWER.*each step": [(LABELS, points(70, end=NOW - 10))], "POWER": [(LABELS, 600)]})
    assert server.history(Metric.POWER) == [(("GPU-n1-0", None), [(NOW - 10, 70), (NOW, 600)])]


def test_each_code_of_a_step_is_kept_and_only_for_the_cards_asked_about():
    codes = [(CARD, points(154)), (CARD | {"gputop": "lowest"}, points(79)), ({"UUID": "GPU-n1-1"}, points(48))]
    server = Server({"XID.*each step": codes})
    found = server.history(Metric.XID, aggregation=Aggregation.EACH, pods=frozenset(), cards=frozenset({"GPU-n1-0"}))
    assert found == [(("GPU-n1-0", None), [(NOW, 79), (NOW, 154)])]


def test_partial_history_is_an_error():
    with pytest.raises(GputopError, match="partial answer: a store is down"):
        Server({}, warnings=["a store is down"]).history()
