"""The history of a source that has none, and what nvidia-smi contributes to it."""

from kubectl_gputop.collect.recorder import Recorder
from kubectl_gputop.model.devices import Device, Metric
from kubectl_gputop.model.history import Aggregation, HistoryQuery
from kubectl_gputop.model.samples import CardQuery, DeviceSample, MetricNeeds, Metrics, MetricsRequest
from kubectl_gputop.nvidia_smi.smi_xml import read_xml
from lab.smi import Card, as_xml

POD = ("a", "train")


class ScriptedSource:
    """Answers the card queries that it is sent, with the values that a function gives for the time."""

    def __init__(self, values_at):
        self.now, self._values_at = 0, values_at

    def read(self, request, targets):
        values = self._values_at(self.now)
        card_values = {query.metric: {"card": values[query.metric]} for query in request.needs.cards}
        return Metrics(samples=(DeviceSample(Device(card="card"), POD),), card_values=card_values)


def record(values_at, query, seconds):
    source = ScriptedSource(values_at)
    recorder = Recorder(source, lambda: source.now)
    for source.now in range(5, seconds + 1, 5):
        metrics = recorder.read(MetricsRequest(needs=MetricNeeds(cards=frozenset({query}))), None)
    return recorder, metrics


def recorded_values(recorder, metric, end):
    query = HistoryQuery(
        metric=metric, seconds=end, step_seconds=15, end=end, aggregation=Aggregation.EACH, pods=frozenset({POD})
    )
    return {value for series in recorder.history(query) for _, value in series.points}


def test_a_code_of_one_read_is_still_known_much_later():
    recorder, metrics = record(lambda now: {Metric.XID: 79 * (now == 65)}, CardQuery(Metric.XID, 1, 3600), 3000)
    assert metrics.card_values == {Metric.XID: {"card": 79}}
    assert recorded_values(recorder, Metric.XID, 3000) == {0, 79}


def test_the_clock_is_averaged_and_recorded_with_its_events():
    recorder, metrics = record(
        lambda now: {Metric.SM_CLOCK: 1000 if now > 90 else 2000, Metric.CLOCK_EVENTS: 32},
        CardQuery(Metric.SM_CLOCK, 0, 60, Aggregation.MEAN),
        120,
    )
    assert metrics.card_values[Metric.SM_CLOCK] == {"card": 1500}
    assert recorded_values(recorder, Metric.CLOCK_EVENTS, 120) == {32}


def readings(text):
    (device,) = next(read_xml(enumerate(text.splitlines()), lambda warning: None))
    return dict(device.card_readings)


def test_nvidia_smi_gives_activity_clock_events_and_memory_errors():
    flags = {"gpu_idle": "Not Active", "sw_power_cap": "Active", "hw_thermal_slowdown": "Active"}
    for word in ("event", "throttle"):
        tag = f"clocks_{word}_reason"
        extra = f"<{tag}s>{''.join(f'<{tag}_{name}>{state}</{tag}_{name}>' for name, state in flags.items())}</{tag}s>"
        extra += "<remapped_rows><remapped_row_failure>Yes</remapped_row_failure></remapped_rows>"
        extra += "<ecc_errors><volatile><dram_uncorrectable>2</dram_uncorrectable></volatile></ecc_errors>"
        assert readings(as_xml([Card(memory_activity=0, sm_clock=705)]).replace("</gpu>", f"{extra}</gpu>")) == {
            Metric.MEMORY_ACTIVITY: 0,
            Metric.SM_CLOCK: 705,
            Metric.CLOCK_EVENTS: 68,
            Metric.REMAP_FAILED: 1,
            Metric.UNCORRECTABLE_ECC: 2,
        }


def test_an_unreadable_clock_is_unknown_and_spoils_nothing_else():
    assert readings(as_xml([Card()]).replace("1980 MHz", "fast")) == {Metric.MEMORY_ACTIVITY: 43}
