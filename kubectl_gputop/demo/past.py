"""Describes the demo's last week: the pods that held GPUs, many of which have been deleted since."""

import math
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from kubectl_gputop.demo import objects
from kubectl_gputop.demo.gpus import Gpu, Load, busy
from kubectl_gputop.demo.scenario import EMBEDDER_ROLLOUT_AGE, Scenario, gpu_limit, scheduled_pods
from kubectl_gputop.discovery.api_types import Json
from kubectl_gputop.metrics.exporters import DCGM_EXPORTER
from kubectl_gputop.metrics.series import identify
from kubectl_gputop.model.devices import PodKey
from kubectl_gputop.model.timeline import Change, EventType
from kubectl_gputop.model.units import DAY, HOUR, MINUTE

TEAMS = {"nlp": "nlp", "vision": "perception", "speech": "perception", "serving": "platform", "bio": "science"}
BAD_NODE = "gpu-17"
NIGHT = (("bio/screen", "ana", (), 8.6), ("speech/asr", "mei", ("gpu-14",), 7.1), ("vision/clip", "omar", (), 5.4))
"""The jobs that its failing card has killed, with their owners, their other nodes, and how many hours ago."""


class DemoPod(Struct, frozen=True, kw_only=True):
    """A pod and its GPUs, from the time when it got them until it gave them back."""

    pod: Json
    owners: tuple[tuple[str, str], ...]
    gpus: list[Gpu]
    start: float
    end: float

    @property
    def key(self) -> PodKey:
        return self.pod["metadata"]["namespace"], self.pod["metadata"]["name"]


def demo_pods(scenario: Scenario, now: float) -> list[DemoPod]:
    return [*_existing(scenario, now), *_deleted(scenario.start)]


@cache
def former_gpus(start: float) -> list[tuple[Gpu, float]]:
    """Return the GPUs as the pods that have ended held them, each with the time when its pod ended."""
    ended = (past for past in demo_pods(Scenario(start), math.inf) if past.end < math.inf)
    return [(replace(gpu, pod=past.key, since=past.start), past.end) for past in ended for gpu in past.gpus]


def _existing(scenario: Scenario, now: float) -> Iterator[DemoPod]:
    gpus_by_pod: dict[PodKey | None, list[Gpu]] = defaultdict(list)
    for gpu in scenario.gpus:
        gpus_by_pod[gpu.pod].append(gpu)
    for pod in scheduled_pods(scenario.objects):
        if gpus := gpus_by_pod.get((pod["metadata"]["namespace"], pod["metadata"]["name"])):
            yield DemoPod(pod=pod, owners=_owners(pod, scenario.objects), gpus=gpus, start=gpus[0].since, end=now)
        else:
            finished_at = pod["status"]["containerStatuses"][0]["state"]["terminated"]["finishedAt"]
            yield _ended(pod, scenario.objects, _seconds(finished_at), busy(pod["metadata"]["name"], 90, 88))


def _deleted(start: float) -> Iterator[DemoPod]:
    def training(
        path: str, owner: str | None, nodes: range, days_ago: tuple[float, float], load: Load
    ) -> list[DemoPod]:
        started, ended = (start - days * DAY for days in days_ago)
        resources = objects.pytorch_job(path, 8, [f"gpu-{number:02}" for number in nodes], started)
        pods = scheduled_pods(resources)
        for pod in pods:
            pod["metadata"]["labels"] |= {"owner": owner} if owner else {}
        return [_ended(pod, resources, ended, load) for pod in pods]

    yield from training("nlp/llama-lr1", "lin", range(1, 5), (6.8, 4.9), busy("lr1", 94, 91))
    yield from training("nlp/llama-lr2", "lin", range(5, 9), (6.4, 4.1), busy("lr2", 71, 91))
    yield from training("nlp/llama-lr3", "lin", range(1, 5), (4.6, 2.5), busy("lr3", 92, 91))
    yield from training("speech/conformer", "mei", range(11, 13), (6.1, 3.3), busy("conformer", 82, 66))
    yield from training("bio/docking", None, range(13, 14), (3.9, 1.2), busy("docking", 41, 30, swing=15))
    # It worked for a few hours, and then sat on its GPUs for days until someone deleted it.
    forgotten = Load(lambda time: 88 if time < start - 5.2 * DAY else 0, 74)
    yield from training("vision/diffusion", "omar", range(9, 11), (5.5, 1.6), forgotten)
    for path, owner, others, hours_ago in NIGHT:
        started, ended = start - (hours_ago + 0.8) * HOUR, start - hours_ago * HOUR
        resources = objects.pytorch_job(path, 8, [*others, BAD_NODE], started)
        for pod in scheduled_pods(resources):
            pod["metadata"]["labels"] |= {"owner": owner}
            yield _ended(objects.finish(pod, ended, exit_code=1), resources, ended, busy(path, 90, 80))
    replaced = objects.deployment(
        "serving/embedder", 2, ["infer-01", "infer-01", "infer-02"], start - 12 * DAY, "5b8f4"
    )
    for pod in scheduled_pods(replaced):
        yield _ended(pod, replaced, start - EMBEDDER_ROLLOUT_AGE, busy(pod["metadata"]["name"], 52, 44, swing=22))


def _ended(pod: Json, resources: list[Json], end: float, load: Load) -> DemoPod:
    return DemoPod(
        pod=pod,
        owners=_owners(pod, resources),
        gpus=[Gpu(pod["spec"]["nodeName"], index, load=load) for index in range(gpu_limit(pod))],
        start=_seconds(pod["status"]["startTime"]),
        end=end,
    )


def _owners(resource: Json, resources: list[Json]) -> tuple[tuple[str, str], ...]:
    for reference in resource["metadata"].get("ownerReferences", ()):
        owner = next(other for other in resources if other["metadata"]["uid"] == reference["uid"])
        return (reference["kind"], reference["name"]), *_owners(owner, resources)
    return ()


def _seconds(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


def demo_changes(scenario: Scenario) -> Iterator[Change]:
    """Yield the XIDs, and how the bad node was rebooted after its second and cordoned after its third."""
    gpus = {(gpu.node, gpu.index): gpu for gpu in scenario.gpus}

    def xid(time: float, gpu: Gpu, code: int) -> Change:
        device = identify(DCGM_EXPORTER, gpu.labels())
        return Change(
            time=time, type=EventType.XID, node=gpu.node, pod=gpu.pod, xid=code, device=device, driver="580.82.07"
        )

    for path, _, others, hours_ago in NIGHT:
        namespace, _, name = path.partition("/")
        pod = namespace, f"{name}-{'worker' if others else 'master'}-0"
        yield xid(scenario.start - hours_ago * HOUR - 70, replace(gpus[BAD_NODE, 3], pod=pod), 79)
    yield xid(scenario.start - 6 * MINUTE, gpus["gpu-13", 6], 48)
    for hours_ago, event_type in (
        (6.9, EventType.NODE_NOT_READY),
        (6.6, EventType.NODE_READY),
        (4.9, EventType.NODE_CORDONED),
    ):
        yield Change(time=scenario.start - hours_ago * HOUR, type=event_type, node=BAD_NODE)
