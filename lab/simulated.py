"""The demo's simulated GPUs and its last day, as series."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from kubectl_gputop.demo.containers import container_values
from kubectl_gputop.demo.gpus import READINGS, Gpu
from kubectl_gputop.demo.past import demo_changes, demo_pods
from kubectl_gputop.demo.scenario import Scenario
from kubectl_gputop.metrics.exporters import EXPORTERS
from kubectl_gputop.model.timeline import EventType
from kubectl_gputop.model.units import DAY, HOUR
from lab.histories import History, Run
from lab.series import Line, cadvisor


def lines_of(gpus: Iterable[Gpu], now: float) -> list[Line]:
    lines = []
    for gpu in gpus:
        for quantity in READINGS:

            def value(ago: float, gpu=gpu, quantity=quantity) -> float | None:
                return gpu.value(quantity, now - ago) if now - ago >= gpu.since else None

            lines.append(Line(EXPORTERS[0].metrics[quantity], gpu.labels(), value))
    return lines


def demo_history(scenario: Scenario) -> History:
    end, seconds = int(scenario.start), DAY + HOUR
    runs = [
        Run(
            path="/".join(past.key),
            uid=past.pod["metadata"]["uid"],
            start=int(end - past.start),
            end=int(end - past.end),
            node=past.pod["spec"]["nodeName"],
            gpus=[gpu.index for gpu in past.gpus],
            duty=int(past.gpus[0].load.duty(max(past.start, past.end - 3 * HOUR))),
            controller=next(iter(past.owners), None),
            labels={key: value for key, value in past.pod["metadata"]["labels"].items() if key == "owner"},
            outcome="Failed" if past.pod["status"]["phase"] == "Failed" else None,
        )
        for past in demo_pods(scenario, end)
        if past.end > end - seconds
    ]
    states, xids = defaultdict(dict), defaultdict(dict)
    for change in demo_changes(scenario):
        ago = int(end - change.time)
        if change.type is EventType.XID:
            xids[change.node, change.device.index] |= {ago: change.xid, ago - 900: 0}
        else:
            state = "cordoned" if change.type is EventType.NODE_CORDONED else "Ready"
            states[change.node, state][ago] = float(change.type is not EventType.NODE_NOT_READY)
    cards = Counter(gpu.node for gpu in scenario.gpus)
    models = {gpu.node: gpu.model for gpu in scenario.gpus}
    return History(end=end, seconds=seconds, runs=runs, cards=cards, models=models, step=60, states=states, xids=xids)


def container_lines(scenario: Scenario) -> Iterator[Line]:
    for pod in {gpu.pod for gpu in scenario.gpus if gpu.pod}:
        cores, throttled, memory, _ = container_values(scenario, pod, 0).values()
        yield from cadvisor("/".join(pod), cores, memory, throttled)
