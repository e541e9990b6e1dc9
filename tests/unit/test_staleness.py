"""A live view over a fake API server that fails in each way, with every wait shortened."""

import threading
import time

import pytest

from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.collect import informer, informer_factory
from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.collect.informer_factory import InformerFactory
from kubectl_gputop.collect.inventory import Inventory
from kubectl_gputop.commands.check import CheckQuery, run_check
from kubectl_gputop.commands.job import JobQuery, list_jobs
from kubectl_gputop.demo.cluster import SimulatedApi
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.kube import client
from kubectl_gputop.live import caches
from kubectl_gputop.live.frames import LiveView
from kubectl_gputop.live.question import on_history, with_rules
from kubectl_gputop.live.wait import Wait, wait_for_answer
from kubectl_gputop.metrics.source import NoSource
from kubectl_gputop.model.errors import GputopError, HttpError
from kubectl_gputop.model.findings import Verdict
from lab.processes import wait_for
from tests.support import custom, node, pod, pytorch

PODS = "/api/v1/pods"


class FakeApi(SimulatedApi):
    """Its watches send no events and end on time, as on a quiet cluster, unless a test sets a fault."""

    def __init__(self):
        super().__init__(lambda: self.objects)
        self.objects = [node(), pod("default/train", 2)]
        self.on_request = lambda path: None
        self.watch_fault = None
        self.watches = []

    def request(self, path, *args, **kwargs):
        self.on_request(path)
        if path.count("/") > 2 and "." in path and not self._matching(path):
            raise HttpError(404, "no such resource")
        return super().request(path, *args, **kwargs)

    def lines(self, path, params, headers, silence_seconds):
        self.request(path)
        self.watches.append(path)
        yield b""
        if self.watch_fault and path == PODS:
            yield from self.watch_fault(silence_seconds)
        else:
            time.sleep(float(params["timeoutSeconds"]))

    def await_watches(self, count, between=lambda: None):
        wanted = self.watches.count(PODS) + count
        wait_for(lambda: between() or self.watches.count(PODS) >= wanted, "more watches", 20)


def live_jobs(collector, query):
    return LiveView(collector, with_rules(collector.request, list_jobs, query))


def raising(error):
    def fault(*args, **kwargs):
        raise error

    return fault


def silent(silence_seconds):
    time.sleep(silence_seconds)
    raise GputopError("timed out")


def blank_lines(silence_seconds):
    while True:
        time.sleep(0.01)
        yield b""


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    for module, names in {
        informer: "WATCH PROBE MAX_PAUSE POLL UNINSTALLED_PAUSE",
        informer_factory: "HEARTBEAT REDISCOVERY REDISCOVERY_RETRY",
        client: "WATCH_GRACE",
        caches: "LIST_GRACE",
    }.items():
        for name in names.split():
            monkeypatch.setattr(module, f"_{name}_SECONDS", 0.05)


@pytest.fixture
def api():
    return FakeApi()


@pytest.fixture
def collector(api):
    factory = InformerFactory(client.KubeClient(api, "test", "default"), watch=True)
    with Collector(factory, NoSource(), JobQuery().snapshot_request(), GpuResources()) as running:
        yield running


@pytest.fixture
def view(collector):
    live = live_jobs(collector, JobQuery())
    assert not live.frame().header.stale
    return live


@pytest.fixture
def release():
    yield (event := threading.Event())
    event.set()


def until(view, condition):
    return wait_for(lambda: condition(frame := view.frame()) and frame, "such a frame", 20)


def cause(frame):
    return " ".join(warning.message for warning in frame.header.warnings if warning.stale)


def names(frame):
    return {job.name for job in frame.jobs}


def assert_stays(api, view, stale):
    def look():
        assert (frame := view.frame()).header.stale is stale, cause(frame)

    api.await_watches(4, look)


def test_a_quiet_cluster_stays_fresh(api, view):
    assert_stays(api, view, stale=False)


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (silent, "the watch of pods is silent"),
        (blank_lines, "the watch of pods is silent"),
        (lambda _: (), "closes each watch of pods early"),
        (lambda _: [b"<html>"], "an HTML page"),
        (lambda _: [b'{"type": "MODIFIED", "object": null}'], "not a watch event"),
        (lambda _: [b'{"type": "ERROR", "object": {"code": 500, "message": "etcd is down"}}'], "etcd is down"),
        (raising(HttpError(404, "answered 404")), "answered 404"),
        (raising(RuntimeError("boom")), "the watch of pods failed (RuntimeError: boom)"),
    ],
)
def test_a_failing_watch_is_stale_until_one_proves_alive(api, view, fault, expected):
    api.watch_fault = fault
    assert names(until(view, lambda frame: expected in cause(frame))) == {"train"}
    assert_stays(api, view, stale=True)
    api.watch_fault = None
    until(view, lambda frame: not frame.header.stale)


def test_two_watches_that_are_closed_early_are_no_failure(api, view):
    closes = [1, 1]

    def close_early(silence_seconds):
        closes.pop()
        api.watch_fault = close_early if closes else None
        return ()

    api.watch_fault = close_early
    assert_stays(api, view, stale=False)
    assert not closes


def test_a_stuck_watch_thread_is_noticed_from_outside(api, view, release, monkeypatch):
    monkeypatch.setattr(informer, "_MAX_SILENCE_SECONDS", 0.5)
    api.watch_fault = lambda _: release.wait() and ()
    until(view, lambda frame: "the watch of pods has been silent" in cause(frame))
    api.watch_fault = None
    release.set()
    until(view, lambda frame: not frame.header.stale)


@pytest.mark.parametrize("code", [403, 405, 410])
def test_lists_in_place_of_a_watch_keep_the_view_fresh(api, view, code):
    api.watch_fault = raising(HttpError(code, "refused"))
    api.objects = [*api.objects, pod("default/later", 1)]
    assert_stays(api, view, stale=False)
    until(view, lambda frame: "later" in names(frame))


@pytest.mark.parametrize("error", [HttpError(404, "boom"), HttpError(403, "boom"), HttpError(502, "boom")])
def test_a_gateway_that_refuses_everything_empties_nothing(api, view, error):
    api.objects = [*api.objects, pytorch("default/llm", 4, ["n1"])[0]]
    until(view, lambda frame: "llm" in names(frame))
    refused = []
    api.on_request = lambda path: refused.append(path) or raising(error)()
    wait_for(lambda: sum(path.endswith("pytorchjobs") for path in refused) > 2, "retries", 20)
    assert names(until(view, lambda frame: "boom" in cause(frame))) == {"train", "llm"}
    api.on_request = lambda path: None
    until(view, lambda frame: not frame.header.stale)


@pytest.mark.parametrize(("failing_path", "activity"), [("/version", "the heartbeat"), ("/apis", "API discovery")])
def test_an_exception_in_a_helper_thread_is_stale(api, view, failing_path, activity):
    api.on_request = lambda path: path == failing_path and raising(KeyError("boom"))()
    until(view, lambda frame: f"{activity} failed (KeyError" in cause(frame))
    api.on_request = lambda path: None
    until(view, lambda frame: not frame.header.stale)


def test_an_exception_in_a_first_list_is_stale_and_the_list_is_repeated(api, view):
    api.on_request = lambda path: path.endswith("pytorchjobs") and raising(KeyError("boom"))()
    api.objects = [*api.objects, pytorch("default/llm", 4, ["n1"])[0]]
    until(view, lambda frame: "the list of pytorchjobs.kubeflow.org failed (KeyError" in cause(frame))
    api.on_request = lambda path: None
    until(view, lambda frame: "llm" in names(frame) and not frame.header.stale)


@pytest.mark.parametrize(("owner", "name"), [(Inventory, "revision"), (Collector, "read_samples")])
def test_an_exception_in_a_background_fetch_is_stale(collector, monkeypatch, owner, name):
    snapshots = caches.SnapshotCache(collector, read_seconds=0.01)
    snapshots.current()

    def causes():
        return " ".join(warning.message for warning in snapshots.current().warnings if warning.stale)

    monkeypatch.setattr("kubectl_gputop.live.background._MAX_PAUSE_SECONDS", 0.01)
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, raising(KeyError("boom")))
        assert wait_for(lambda: "KeyError" in causes(), "the cause", 20)
    assert wait_for(lambda: not causes(), "a fresh snapshot", 20)


def test_an_exception_in_the_rules_that_read_history_is_stale(collector, monkeypatch):
    evaluate = caches.evaluate_rules

    def fail_on_history(ctx, rules):
        return raising(KeyError("boom"))() if any(rule.reads_history for rule in rules) else evaluate(ctx, rules)

    monkeypatch.setattr(caches, "evaluate_rules", fail_on_history)
    assert "KeyError" in cause(live_jobs(collector, JobQuery()).frame())


def test_a_kind_can_be_installed_upgraded_uninstalled_and_installed_again(api, view):
    others, job = api.objects, pytorch("default/llm", 4, ["n1", "n1"])[0]
    for version, name in (("v1", "llm"), ("v2", "upgraded"), (None, None), ("v2", "again")):
        manifest = job | {"apiVersion": f"kubeflow.org/{version}", "metadata": job["metadata"] | {"name": name}}
        api.objects = [*others, manifest] if version else others
        expected = {"train": 2, name: 8} if version else {"train": 2}
        until(view, lambda frame, expected=expected: names(frame) == set(expected) and not frame.header.stale)
        assert {job.name: job.requested.gpus for job in view.frame().jobs} == expected
        assert_stays(api, view, stale=False)


def test_kueue_is_listed_once_it_is_installed(api):
    api.objects = [node(), pod("default/train", 2, labels={"kueue.x-k8s.io/queue-name": "team"})]
    factory = InformerFactory(client.KubeClient(api, "test", "default"), watch=True)
    with Collector(factory, NoSource(), JobQuery().snapshot_request(), GpuResources()) as collector:
        view = live_jobs(collector, JobQuery())
        view.frame()
        api.objects = [*api.objects, custom("kueue.x-k8s.io/v1beta1", "Workload", "default/train")]
        assert until(view, lambda _: "/apis/kueue.x-k8s.io/v1beta1/workloads" in api.watches)


def test_a_stalled_first_list_holds_up_no_frame(api, view, release):
    api.on_request = lambda path: path.endswith("pytorchjobs") and release.wait()
    api.objects = [*api.objects, pytorch("default/llm", 4, ["n1"])[0]]
    until(view, lambda frame: "still waiting for the list of pytorchjobs" in cause(frame))
    assert_stays(api, view, stale=True)
    release.set()
    assert names(until(view, lambda frame: not frame.header.stale)) == {"train", "llm"}


def test_a_stalled_rediscovery_holds_up_no_frame(api, view, release):
    api.on_request = lambda path: path == "/apis" and release.wait()
    assert_stays(api, view, stale=False)


def test_the_view_of_a_job_that_is_gone_can_be_stale_too(api, collector):
    view = live_jobs(collector, JobQuery(selection=Selection(job_name="train")))
    view.frame()
    api.objects, api.watch_fault = [node()], raising(HttpError(410, "expired"))
    until(view, lambda frame: not frame.jobs)
    api.watch_fault = silent
    until(view, lambda frame: "silent" in cause(frame))


def test_a_waiting_check_does_not_pass_on_stale_objects(api, collector, view):
    query = CheckQuery(selection=Selection(with_nodes=True), only=("node-not-ready",))

    def verdict():
        question = on_history(collector.request, run_check, query)
        return wait_for_answer(
            collector, question, Wait(is_final=lambda result: False, seconds=0, read_seconds=3), print
        ).verdict

    assert verdict() is Verdict.PASSED
    api.watch_fault = silent
    until(view, lambda frame: frame.header.stale)
    assert verdict() is Verdict.UNKNOWN
