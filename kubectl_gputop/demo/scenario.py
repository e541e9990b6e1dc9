"""Describes the demo's cluster: a small one with a few healthy jobs and the usual problems."""

import time
from collections.abc import Callable
from functools import cache, lru_cache

from msgspec.structs import replace

from kubectl_gputop.demo import objects
from kubectl_gputop.demo.gpus import Gpu, Load, busy
from kubectl_gputop.demo.objects import condition, make, pod
from kubectl_gputop.discovery.api_types import Json
from kubectl_gputop.model.devices import PodKey
from kubectl_gputop.model.units import DAY, HOUR, MINUTE

_NODES = [f"gpu-{number:02}" for number in range(1, 18)]
_SMALL_NODES = {"infer-01": 4, "infer-02": 4}
_NO_ROOM = "0/19 nodes are available: 1 node(s) were unschedulable, 18 Insufficient nvidia.com/gpu."
_OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
_TIMEOUT = (
    "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=82403, OpType=ALLREDUCE) "
    "ran for 600021 milliseconds before timing out."
)
_EVALUATION_SECONDS = 60
EMBEDDER_ROLLOUT_AGE = 3 * DAY
CORES_PER_GPU, GIBIBYTES_PER_GPU = 4, 32
STARVED_POD = "nlp", "tokenizer-bench"


@cache
def _program_start() -> float:
    return time.time()


def scheduled_pods(resources: list[Json]) -> list[Json]:
    return [resource for resource in resources if resource["kind"] == "Pod" and "nodeName" in resource["spec"]]


def gpu_limit(worker: Json) -> int:
    return int(worker["spec"]["containers"][0]["resources"]["limits"].get(objects.GPU, 0))


class Scenario:
    """The cluster at `now`. Its troubles began at fixed times before the program started."""

    def __init__(self, now: float) -> None:
        self.start = start = _program_start()
        self.objects: list[Json] = [
            *(objects.node(name, 8, start - 40 * DAY, unschedulable=name == "gpu-17") for name in _NODES),
            *(objects.node(name, size, start - 90 * DAY, "NVIDIA-L40S") for name, size in _SMALL_NODES.items()),
        ]
        self.gpus = [Gpu(name, index) for name in _NODES for index in range(8)] + [
            Gpu(name, index, model="NVIDIA L40S", mebibytes=46068)
            for name, size in _SMALL_NODES.items()
            for index in range(size)
        ]
        self.logs: dict[PodKey, str] = {}
        self._training()
        self._failure()
        self._waiting()
        self._services()
        self._evaluation(now)
        bar = "25%|###       | 15000/60000 [18:59:20<56:58:00, 4.56s/it]"
        self.logs["speech", "whisper-master-0"] = f"{objects.stamp(start - 40)} {bar}\n"

    @staticmethod
    @lru_cache(maxsize=1)
    def at(second: int) -> "Scenario":
        return Scenario(second)

    def _add(self, resources: list[Json], started: float, load: Callable[[str, int], Load]) -> None:
        """Add objects, and give each pod among them the first free GPUs of its node."""
        self.objects += resources
        for worker in scheduled_pods(resources):
            key, node = (worker["metadata"]["namespace"], worker["metadata"]["name"]), worker["spec"]["nodeName"]
            worker["spec"]["containers"][0]["resources"]["limits"] |= {
                "cpu": str(CORES_PER_GPU * gpu_limit(worker)),
                "memory": f"{GIBIBYTES_PER_GPU * gpu_limit(worker)}Gi",
            }
            free = [(position, gpu) for position, gpu in enumerate(self.gpus) if gpu.node == node and not gpu.pod]
            for position, gpu in free[: gpu_limit(worker)]:
                self.gpus[position] = replace(gpu, pod=key, load=load(key[1], gpu.index), since=started)

    def _training(self) -> None:
        start = self.start
        hung_at = start - 23 * MINUTE

        def hung(name: str, index: int) -> Load:
            working = busy(f"{name}{index}", 96, 91).duty
            stuck = 0 if (name, index) == ("llama-worker-5", 1) else 100
            return Load(
                lambda t: working(t) if t < hung_at else stuck,
                91,
                lambda t: 640 if t < hung_at else 72 + stuck / 3,
                lambda t: 44 if t < hung_at else 0,
            )

        def lagging(name: str, index: int) -> Load:
            return busy(f"{name}{index}", 38 if (name, index) == ("vit-worker-0", 3) else 93, 74)

        started = start - 2.2 * DAY
        llama = objects.pytorch_job("nlp/llama", 8, [*_NODES[:8]], started, labels={"team": "nlp", "owner": "lin"})
        self._add(llama, started, hung)
        started = start - 7 * HOUR
        vit = objects.pytorch_job("vision/vit", 8, [*_NODES[8:10]], started, labels={"owner": "omar"})
        self._add(vit, started, lagging)
        started = start - 19 * HOUR
        speech = objects.pytorch_job("speech/whisper", 8, [*_NODES[10:12]], started, labels={"owner": "mei"})
        self._add(speech, started, lambda name, index: busy(f"{name}{index}", 91, 83, swing=7))
        started = start - 3 * HOUR
        job = objects.batch_job("bio/folding", 8, started)
        worker = pod("bio/folding-q7x2m", 8, "gpu-13", started, owner=job)
        self._add([job, worker], started, lambda name, index: busy(f"{name}{index}", 84, 57))
        failing = _NODES.index("gpu-13") * 8 + 6
        self.gpus[failing] = replace(self.gpus[failing], xid=lambda t: 48 if t > start - 6 * MINUTE else 0)

    def _waiting(self) -> None:
        start = self.start
        started = start - 41 * MINUTE
        partial = objects.pytorch_job(
            "vision/sweep-4", 8, ["gpu-14", None], started, _NO_ROOM, labels={"owner": "omar"}
        )
        self._add(partial, started, lambda name, index: Load(lambda t: 0, 1))
        queue = {"kueue.x-k8s.io/queue-name": "research"}
        job = objects.batch_job("vision/ablation", 8, start - 3 * MINUTE, {"suspend": True}, labels=queue)
        why = "insufficient unused quota for nvidia.com/gpu in flavor h100, 8 more needed"
        status = {
            "conditions": [condition("QuotaReserved", start - 3 * MINUTE, "False", reason="Pending", message=why)]
        }
        entry = make("kueue.x-k8s.io/v1beta2", "Workload", "vision/job-ablation", start - 3 * MINUTE, job)
        self.objects += [job, entry | {"spec": {"queueName": "research"}, "status": status}]
        self._over_quota()

    def _over_quota(self) -> None:
        created, resource = self.start - 12 * MINUTE, f"requests.{objects.GPU}"
        job = objects.batch_job("speech/tts", 8, created, labels={"owner": "mei"})
        hard, used = {resource: "20"}, {resource: "16"}
        quota = make("v1", "ResourceQuota", "speech/gpu-quota", created - 30 * DAY, spec={"hard": hard})
        refusal = (
            'Error creating: pods "tts-k2v9d" is forbidden: exceeded quota: gpu-quota, '
            f"requested: {resource}=8, used: {resource}=16, limited: {resource}=20"
        )
        event = objects.warning_event(job, "FailedCreate", refusal, self.start - MINUTE)
        self.objects += [job, quota | {"status": {"hard": hard, "used": used}}, event]

    def _failure(self) -> None:
        """One rank ran out of memory, and the others timed out waiting for it."""
        failed_at = self.start - 10 * HOUR
        ended = failed_at + 10 * MINUTE
        job, *pods = objects.pytorch_job(
            "nlp/gpt-neox", 8, ["gpu-13", "gpu-14", "gpu-16", "gpu-17"], failed_at - 6 * HOUR, labels={"owner": "lin"}
        )
        message = "PyTorchJob gpt-neox is failed because 1 Master replica(s) failed."
        self.objects.append(job | {"status": {"conditions": [condition("Failed", ended, message=message)]}})
        for node_rank, worker in enumerate(pods):
            is_culprit = node_rank == 2
            at, error = (failed_at, _OUT_OF_MEMORY) if is_culprit else (ended, _TIMEOUT)
            self.objects.append(objects.finish(worker, at + 5, exit_code=1))
            self.logs["nlp", worker["metadata"]["name"]] = (
                f"{objects.stamp(failed_at - 9)} step 41200, loss 1.93\n"
                f"{objects.stamp(at)} [rank{8 * node_rank}]: {error}\n"
            )

    def _services(self) -> None:
        start = self.start
        started, abandoned = start - 9 * DAY, start - 31 * HOUR
        creator, spec = {"notebooks.kubeflow.org/creator": "alice"}, {"template": objects.template(4)}
        notebook = make("kubeflow.org/v1", "Notebook", "alice/scratch", started, annotations=creator, spec=spec)
        stateful_set = objects.app("StatefulSet", "alice/scratch", 4, 1, started, owner=notebook)
        resources = [notebook, stateful_set, pod("alice/scratch-0", 4, "gpu-15", started, owner=stateful_set)]
        self._add(resources, started, lambda name, index: Load(lambda t: 70 if t < abandoned else 0, 62))
        started = start - EMBEDDER_ROLLOUT_AGE
        serving = objects.deployment("serving/embedder", 2, ["infer-01", "infer-01", "infer-02"], started)
        serving[0]["metadata"]["creationTimestamp"] = objects.stamp(start - 12 * DAY)
        self._add(serving, started, lambda name, index: busy(f"{name}{index}", 52, 44, swing=22))
        started = start - 52 * MINUTE
        bare_pod = pod("nlp/tokenizer-bench", 2, "gpu-16", started)
        self._add([bare_pod], started, lambda name, index: busy(f"{name}{index}", 68, 23, swing=9))

    def _evaluation(self, now: float) -> None:
        """Add a short job that finishes, and is followed by the next."""
        run, elapsed = divmod(now - self.start + 20, _EVALUATION_SECONDS)
        started, path = now - elapsed, f"nlp/eval-{int(run) + 1}"
        job = objects.batch_job(path, 2, started)
        worker = pod(f"{path}-b4n8r", 2, "gpu-16", started, owner=job)
        if elapsed < _EVALUATION_SECONDS - 10:
            self._add([job, worker], started, lambda name, index: busy(f"{name}{index}", 77, 35))
        else:
            ended = started + _EVALUATION_SECONDS - 10
            self.objects += [
                job | {"status": {"conditions": [condition("Complete", ended)]}},
                objects.finish(worker, ended),
            ]
