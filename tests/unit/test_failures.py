"""`why` for jobs that have failed or are restarting. lab/torchrun_logs.py captured the logs in torchrun/."""

import json
import re
from datetime import datetime
from pathlib import Path

import pytest

from kubectl_gputop.cli.session import Session
from kubectl_gputop.demo.cluster import SimulatedApi
from kubectl_gputop.demo.objects import batch_job, condition, finish, make, stamp, warning_event
from kubectl_gputop.failures.investigation import MAX_LOGS
from kubectl_gputop.kube.client import KubeClient
from kubectl_gputop.model.errors import HttpError
from tests.support import ago, pick, pytorch
from tests.support import pod as running_pod

END = int(ago(120))
MASTER, WORKER_0, WORKER_1 = PODS = ("train-master-0", "train-worker-0", "train-worker-1")
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
TIMEOUT = "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9) ran for 600000 milliseconds"
TRACEBACK = ("Traceback (most recent call last):", '  File "train.py", line 1', "    login(token='hunter2')")


class ApiWithLogs(SimulatedApi):
    def __init__(self, objects, logs):
        super().__init__(lambda: objects)
        self.logs = logs

    def request(self, path, params=None, *arguments, **options):
        if not path.endswith("/log"):
            return super().request(path, params, *arguments, **options)
        if self.logs is None:
            raise HttpError(403, "forbidden", "pods")
        name = path.split("/")[-2] + (" previous" if params.get("previous") else "")
        lines = re.findall(r"[^\n]*\n", self.logs.get(name, log(900, "step 1")))
        return "".join(lines[-int(params["tailLines"]) :]).encode()[: int(params["limitBytes"])]


@pytest.fixture
def why(cli, monkeypatch):
    def invoke(objects, logs):
        monkeypatch.setattr(Session, "client", KubeClient(ApiWithLogs(objects, logs), "test", "a"))
        return cli("why train -n a -o json --source=none", code=None)

    return invoke


def log(seconds_before_end, *lines):
    return "".join(f"{stamp(END - seconds_before_end)} {line}\n" for line in lines)


def failed_job(pods=3, end=END, reason="BackoffLimitExceeded"):
    """The master exits first, whichever pod is to blame."""
    job, *members = pytorch("a/train", 2, [f"n{index}" for index in range(pods)])
    job["status"] = {"conditions": [condition("Failed", end, reason=reason)]}
    return [job, *(finish(member, end - (index == 0), 1) for index, member in enumerate(members))]


def container(pod):
    return pod["status"]["containerStatuses"][0]


def verdict(result):
    return pick(result.items[0], "cause", "pod", "node")


@pytest.mark.parametrize(
    ("fault", "cause", "text"),
    [
        ("raises", "error", "ValueError: the loss is not finite"),
        ("killed", "error", "exitcode : -9"),
        ("stalls", "collective-timeout", "Timed out waiting"),
    ],
)
def test_the_faulty_rank_of_a_real_torchrun_is_told_from_its_victims(why, fault, cause, text):
    folder = Path(__file__).parent / "torchrun"
    logs = {pod: (folder / f"{fault}-{index}.txt").read_text() for index, pod in enumerate(PODS)}
    end = max(datetime.fromisoformat(text.splitlines()[-1].split()[0]).timestamp() for text in logs.values())
    job, *pods = failed_job(end=end + 1)
    job["metadata"]["creationTimestamp"] = stamp(end - 600)
    for pod in pods:
        pod["status"]["startTime"] = stamp(end - 600)
    (item,) = why([job, *pods], logs).items
    assert pick(item, "cause", "pod", "rank", "node") == (cause, WORKER_0, 1, "n1")
    assert sorted(item["victims"]) == [MASTER, WORKER_1]
    assert "process rank 3" in item["summary"]
    assert text in item["evidence"][0]["text"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (OOM, "gpu-oom"),
        ("RuntimeError: CUDA error: uncorrectable ECC error encountered", "hardware"),
        ("RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error.", "shm"),
        ("KeyError: " + "x" * 100_000, "error"),
    ],
    ids=["gpu-oom", "hardware", "shm", "error"],
)
def test_the_earliest_error_wins_and_no_other_line_is_shown(why, line, cause):
    logs = {MASTER: log(5, TIMEOUT), WORKER_0: log(5, TIMEOUT), WORKER_1: log(605, "KEY=hunter2", *TRACEBACK, line)}
    result = why(failed_job(), logs)
    assert verdict(result) == (cause, WORKER_1, "n2")
    assert result.items[0]["victims"] == [MASTER, WORKER_0]
    assert "hunter2" not in result.out and len(result.out) < 5000


def test_no_node_is_blamed_when_all_pods_fail_alike(why):
    assert verdict(why(failed_job(), dict.fromkeys(PODS, log(5, OOM)))) == ("gpu-oom", None, None)


def test_an_error_that_the_program_outlived_is_not_the_cause(why):
    logs = dict.fromkeys(PODS, log(5, TIMEOUT)) | {MASTER: log(900, OOM) + log(700, "step 2") + log(5, TIMEOUT)}
    assert verdict(why(failed_job(), logs)) == ("collective-timeout", None, None)


@pytest.mark.parametrize(("third_log", "suspect"), [(log(700, "step 2"), WORKER_1), ("", None)], ids=["silent", "lost"])
def test_a_silent_pod_is_suspected_but_not_one_whose_log_is_lost(why, third_log, suspect):
    logs = dict.fromkeys(PODS, log(5, TIMEOUT)) | {WORKER_1: third_log}
    assert verdict(why(failed_job(), logs))[:2] == ("collective-timeout", suspect)


def test_without_logs_the_first_pod_to_exit_is_not_blamed_but_an_oom_kill_is(why):
    objects = failed_job()
    result = why(objects, None)
    assert (verdict(result), result.code) == (("unknown", None, None), 3)
    container(objects[3])["state"]["terminated"] |= {"reason": "OOMKilled", "exitCode": 137}
    assert verdict(why(objects, None)) == ("host-oom", WORKER_1, "n2")


@pytest.mark.parametrize(
    ("reason", "seconds_before_end", "expected"),
    [
        ("PreemptionByScheduler", 30, ("preempted", WORKER_0, "n1")),
        ("EvictionByEvictionAPI", 30, ("evicted", WORKER_0, "n1")),
        ("EvictionByEvictionAPI", 5, ("gpu-oom", MASTER, "n0")),
    ],
)
def test_a_disruption_wins_only_if_it_came_first(why, reason, seconds_before_end, expected):
    objects = failed_job()
    objects[2]["status"]["conditions"] = [condition("DisruptionTarget", END - seconds_before_end, reason=reason)]
    assert verdict(why(objects, {MASTER: log(20, OOM)})) == expected


def test_a_deadline_needs_no_pods(why):
    assert verdict(why(failed_job(reason="DeadlineExceeded")[:1], {})) == ("deadline", None, None)


@pytest.mark.parametrize(("pod", "cause"), [(WORKER_0, "preempted"), ("train-big-worker-0", "unknown")])
def test_events_tell_of_the_jobs_own_pods_that_are_gone(why, pod, cause):
    subject = {"kind": "Pod", "name": pod, "uid": "gone"}
    event = make("v1", "Event", "a/event", END - 9, involvedObject=subject, reason="Preempted", type="Normal")
    assert verdict(why([failed_job()[0], event], {}))[0] == cause


@pytest.mark.parametrize(("seconds_ago", "is_restarting"), [(500, True), (700, False)])
def test_a_recent_restart_is_explained_from_the_previous_log(why, seconds_ago, is_restarting):
    objects, crashed_at = pytorch("a/train", 2, ["n0", "n1"]), ago(seconds_ago)
    container(objects[2]).update(
        restartCount=1,
        state={"running": {"startedAt": stamp(crashed_at + 10)}},
        lastState={"terminated": {"exitCode": 1, "finishedAt": stamp(crashed_at)}},
    )
    (item,) = why(objects, {f"{WORKER_0} previous": log(END - crashed_at, OOM)}).items
    assert (item["cause"] == "gpu-oom", "--previous" in str(item["nextSteps"])) == (is_restarting, is_restarting)


def test_the_limits_leave_warnings_and_keep_the_end_of_a_log(why):
    result = why(failed_job(MAX_LOGS + 1), {MASTER: log(9, *["x" * 4000] * 1500, OOM)})
    assert verdict(result) == ("gpu-oom", MASTER, "n0")
    assert result.warnings.count("logs-partial") == 2


def test_check_names_only_a_pod_that_the_statuses_single_out(over):
    objects = failed_job()

    def failed():
        (finding,) = over(objects, "check train -n a --only job-failed -o json", code=1).items
        return finding["pod"], finding["message"].partition(" ago: ")[2]

    assert failed() == (None, "BackoffLimitExceeded; exit code 1 in 3 of 3 pods.")
    container(objects[3])["state"]["terminated"] |= {"reason": "OOMKilled", "exitCode": 137}
    assert failed() == (WORKER_1, f"OOMKilled in {WORKER_1}; BackoffLimitExceeded.")
    objects = failed_job(pods=1)
    assert failed() == (MASTER, f"BackoffLimitExceeded; exit code 1 in {MASTER}.")


@pytest.mark.parametrize(("pods", "alike", "culprit"), [(5, 4, None), (4, 3, MASTER)])
def test_no_pod_is_blamed_from_four_in_five_that_fail_alike(why, pods, alike, culprit):
    names = [MASTER, *(f"train-worker-{index}" for index in range(pods - 1))]
    logs = {name: log(9 if name == MASTER else 8, OOM) for name in names[:alike]}
    assert verdict(why(failed_job(pods), logs))[:2] == ("gpu-oom", culprit)


@pytest.mark.parametrize(("seconds_later", "cause"), [(45, "gpu-oom"), (46, "error")])
def test_torchrun_may_report_a_cause_45_seconds_after_its_peers_lost_it(why, seconds_later, cause):
    logs = {MASTER: log(50, "Connection closed by peer"), WORKER_1: log(50 - seconds_later, OOM)}
    assert verdict(why(failed_job(), logs))[0] == cause


def test_kueues_eviction_is_the_cause(why):
    job, *pods = failed_job()
    job["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "main"}
    evicted = condition("Evicted", END - 20, reason="Preempted", message="to accommodate a workload")
    workload = make("kueue.x-k8s.io/v1beta2", "Workload", "a/w", END - 99, owner=job, status={"conditions": [evicted]})
    (item,) = why([job, *pods, workload], {}).items
    assert (item["cause"], item["evidence"][0]["text"]) == ("preempted", "Preempted: to accommodate a workload")


def test_the_killed_sidecar_of_a_pod_that_succeeded_is_no_failure(why):
    job = batch_job("a/train", 1, ago(3600), {"completions": 2})
    done = finish(running_pod("a/train-0", 1, age=3600, owner=job), END)
    killed = {"terminated": {"exitCode": 143, "finishedAt": stamp(END)}}
    done["status"]["initContainerStatuses"] = [{"name": "proxy", "state": killed}]
    assert why([job, done], {}).items[0]["summary"].startswith("Waiting")
    result = why([job, done, running_pod("a/train-1", 1, age=60, owner=job)], {})
    assert verdict(result) == ("unknown", None, None)


def test_the_deadline_of_a_kind_without_an_adapter_is_the_cause(why):
    status = {"conditions": [condition("Failed", END, reason="DeadlineExceeded")]}
    job = make("example.org/v1", "Experiment", "a/train", ago(3600), status=status)
    member = finish(running_pod("a/train-0", 1, age=3600, owner=job), END, 137)
    assert verdict(why([job, member], {})) == ("deadline", None, None)


def alone(why, *lines):
    """Return the answer for a job of one pod, whose log ends with these lines."""
    return why(failed_job(1), {MASTER: log(3, *lines)}).items[0]


def shown(item):
    return [fact["text"] for fact in item["evidence"] if fact["source"] == "log"]


@pytest.mark.parametrize(
    "form",
    ["(Engine pid=77) {}", "ERROR 04-15 00:31:11 worker.py:574] {}", "gpu-1: {}", "\x1b[31m{}\x1b[0m", "[rank3]: {}"],
)
def test_a_traceback_is_read_behind_any_prefix_and_other_threads_are_never_shown(why, form):
    chatter = "INFO: GET /v1?key=hunter2"
    lines = [*map(form.format, TRACEBACK), chatter, form.format("zipfile.BadZipFile: no archive"), chatter]
    assert shown(alone(why, *lines)) == ["zipfile.BadZipFile: no archive"]


BAR = " 52%|#####     | 52/100 [00:10<00:09,  5.00it/s]"
WRAPPER = "KeyError: Caught KeyError in DataLoader worker process 0."


@pytest.mark.parametrize(
    ("lines", "cause", "line"),
    [
        ([BAR + TRACEBACK[0], *TRACEBACK[1:], "Diverged: no"], "error", None),
        ([BAR + TRACEBACK[0], *TRACEBACK[1:], "TrainingDiverged: nan"], "error", "TrainingDiverged: nan"),
        ([f"\r{BAR}" * 20_000 + OOM], "gpu-oom", OOM),
        (
            ["Exception ignored in: <a.__del__>", *TRACEBACK, "OSError: a", *TRACEBACK, "KeyError: b"],
            "error",
            "KeyError: b",
        ),
        ([*TRACEBACK, WRAPPER, "Original " + TRACEBACK[0], *TRACEBACK[1:], "KeyError: 7"], "error", "KeyError: 7"),
        (
            ["DistBackendError: NCCL error in: a.cpp", "Last error:", "Cuda failure 'out of memory'"],
            "gpu-oom",
            "Cuda failure 'out of memory'",
        ),
        ([OOM, "step 1 loss 2", "step 2 loss 1", *TRACEBACK, "FileNotFoundError: a"], "error", "FileNotFoundError: a"),
        ([OOM, "step 1 loss 2", *TRACEBACK, "FileNotFoundError: a"], "gpu-oom", OOM),
        ([TIMEOUT, OOM], "collective-timeout", TIMEOUT),
        (
            ["Cuda failure 'invalid argument'", "Failed to CUDA calloc 8 bytes"],
            "error",
            "Cuda failure 'invalid argument'",
        ),
        (["Failed to CUDA calloc 8 bytes"], "gpu-oom", "Failed to CUDA calloc 8 bytes"),
        (["run.sh: line 4:  71 Killed   python train.py --key abc"], "error", "line 4:  71 Killed"),
        (["INFO prompt: 'CUDA out of memory'", '+ grep "CUDA out of memory"', "KeyError: a"], "error", "KeyError: a"),
        (["WARNING: No module named 'x'", "KeyError: a"], "error", "KeyError: a"),
        (["WARNING: CUDA out of memory, skipping", "step 1", "step 2"], "error", None),
        ([json.dumps({"exc": "\n".join([*TRACEBACK, "KeyError: a"]), "prompt": "private"})], "error", "KeyError: a"),
        (["TypeError('takes 1 argument')"], "error", "TypeError('takes 1 argument')"),
    ],
    ids=range(17),
)
def test_the_fatal_line_is_found(why, lines, cause, line):
    item = alone(why, *lines)
    assert (item["cause"], next(iter(shown(item)), None)) == (cause, line)


@pytest.mark.parametrize(
    "secret",
    [
        "https://bucket/data?X-Amz-Signature=hunter2hunter2&a=1",
        "postgres://ada:hunter2hunter2@db/runs",
        "['train', '--token', 'hunter2hunter2']",
        "--token hf_hunter2hunter2",
        "{'Authorization': 'Bearer hunter2hunter2'}",
        "WANDB_API_KEY=hunter2hunter2",
        "postgres://ada:p@hunter2@db/runs",
        "docker login -u ada -p hunter2",
    ],
)
def test_secrets_in_an_errors_line_are_masked(why, secret):
    item = alone(why, *TRACEBACK, f"OSError: cannot use {secret}")
    assert "hunter2" not in str(item) and shown(item)[0].startswith("OSError: cannot use")


def test_silence_after_an_error_does_not_show_that_it_was_outlived(why):
    assert verdict(why(failed_job(1), {MASTER: log(900, OOM) + log(400, "GET /metrics 200")}))[0] == "gpu-oom"


@pytest.mark.parametrize(("line", "cause"), [(OOM, "gpu-oom"), ("ValueError: nan", "error")])
def test_a_harmless_traceback_in_a_pod_that_later_loses_its_peer_is_not_blamed(why, line, cause):
    survivor = log(20, *TRACEBACK, "OSError: upload failed") + log(5, "Connection closed by peer")
    assert verdict(why(failed_job(2), {MASTER: survivor, WORKER_0: log(10, line)}))[:2] == (cause, WORKER_0)


def test_a_master_that_cannot_listen_is_blamed_and_else_the_earliest_symptom_is_given(why):
    logs = {
        WORKER_0: log(9, "DistNetworkError: The client socket has timed out"),
        WORKER_1: log(8, "DistStoreError: x"),
    }
    master = log(600, "DistNetworkError: The server socket has failed to listen on any local network address")
    assert verdict(why(failed_job(), logs | {MASTER: master}))[:2] == ("error", MASTER)
    (item,) = why(failed_job(), logs | {MASTER: log(7, "DistStoreError: y")}).items
    assert item["pod"] is None and f"earliest symptom is in {WORKER_0}" in item["summary"]


@pytest.mark.parametrize(("silent_exit", "expected"), [(False, ("network", None)), (True, ("error", WORKER_1))])
def test_a_fault_of_the_fabric_is_the_cause_unless_the_peer_had_died(why, silent_exit, expected):
    fabric, objects = log(9, "NCCL WARN NET/IB : Got completion from peer 192.0.2.1 with status=12"), failed_job()
    objects[3] = finish(objects[3], END - 60 * silent_exit, 1)
    assert verdict(why(objects, {MASTER: fabric, WORKER_0: fabric}))[:2] == expected


@pytest.mark.parametrize(("seconds", "suspect"), [(120, WORKER_1), (119, None)])
def test_without_logs_a_pod_that_exited_well_before_the_rest_is_a_suspect(why, seconds, suspect):
    objects = failed_job()
    objects[3] = finish(objects[3], END - 1 - seconds, 134)
    result = why(objects, None)
    assert verdict(result)[1] == suspect and "SIGABRT" in result.out


@pytest.mark.parametrize(("reason", "is_shown"), [("StartError", True), ("Error", False)])
def test_only_the_runtimes_own_message_is_shown(why, reason, is_shown):
    objects = failed_job(1)
    container(objects[1])["state"]["terminated"] |= {"reason": reason, "message": "the driver is too old"}
    assert ("the driver is too old" in why(objects, {}).out) == is_shown


@pytest.mark.parametrize(
    ("message", "exit_code", "cause"),
    [
        ("Liveness probe failed", 137, "probe"),
        ("Liveness probe failed", 1, "error"),
        ("Readiness probe failed", 137, "error"),
    ],
)
def test_a_kill_after_a_failed_probe(why, message, exit_code, cause):
    job, member = failed_job(1)
    event = warning_event(member, "Unhealthy", f"{message}: GET /?token=hunter2", END - 30)
    result = why([job, finish(member, END, exit_code), event], {})
    assert verdict(result)[0] == cause and "hunter2" not in result.out


def test_the_deadline_of_a_pytorchjob_and_of_a_rayjob(why):
    (job,) = failed_job(reason="PyTorchJobFailed")[:1]
    job["status"]["conditions"][0]["message"] = (
        "Job train has failed because it was active longer than specified deadline"
    )
    assert verdict(why([job], {}))[0] == "deadline"
    status = {"jobDeploymentStatus": "Failed", "reason": "DeadlineExceeded", "message": "too late\nKEY is hunter2"}
    result = why([make("ray.io/v1", "RayJob", "a/train", ago(3600), status=status)], {})
    assert verdict(result)[0] == "deadline" and "too late" in result.out and "hunter2" not in result.out


@pytest.mark.parametrize(
    ("kind", "message", "cause", "words"),
    [
        ("Pod", "Pod is evicted, because of reclaim", "preempted", WORKER_0),
        (
            "PodGroup",
            f"Pod a/{WORKER_0} was preempted by higher priority workload b/urgent",
            "preempted",
            "for b/urgent",
        ),
        ("PodGroup", "Workload doesn't have minimum required number of pods", "evicted", "evicted"),
    ],
)
def test_volcano_and_kai_evict(why, kind, message, cause, words):
    job = failed_job()[0]
    subject = {"kind": kind, "name": WORKER_0 if kind == "Pod" else f"pg-train-{job['metadata']['uid']}", "uid": "gone"}
    event = make("v1", "Event", "a/event", END - 9, involvedObject=subject, reason="Evict", message=message)
    result = why([job, event], {})
    assert verdict(result)[0] == cause and words in result.out


@pytest.mark.parametrize(
    ("reason", "cause", "code"),
    [("DeadlineExceeded", "deadline", 0), ("Completed", "none", 0), ("BackoffLimitExceeded", "unknown", 3)],
)
def test_events_tell_how_a_deleted_job_ended(why, reason, cause, code):
    result = why([warning_event(batch_job("a/train", 1, ago(3600)), reason, "so it is", END)], {})
    assert (*pick(result.items[0], "status", "cause"), result.code) == ("Deleted", cause, code)
    assert why([warning_event(batch_job("a/other", 1, ago(3600)), reason, "so it is", END)], {}).code == 1
