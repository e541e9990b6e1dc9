"""`--refresh` on the cluster's good and bad days."""

import signal
import threading
from urllib.parse import parse_qs, urlsplit

import pytest

from kubectl_gputop.demo import objects
from lab import faults
from tests.support import ago, custom, gpu, pod


def duty(frame):
    return frame.items[0]["dutyCyclePercent"]


def test_changes_arrive_by_watch_and_departures_are_told(plane, api, prometheus, gputop):
    def asked(prefix):
        return sum(request.startswith(prefix) for request in plane.requests())

    first, second = api.create(pod("default/first", 1), pod("default/second", 1))
    prometheus.publish(gpu("default/first"))
    with gputop.live("-A") as frames, gputop.live("job second") as job_frames:
        frames.until(lambda frame: len(frame.items) == 2)
        job_frames.until(lambda frame: frame.items)
        lists = asked("list /api/v1/pods")
        api.create(pod("default/third", 4))
        frames.until(lambda frame: frame.json["totals"]["allocatedGpus"] == 6)
        api.set_status(first, objects.finish(first, ago(0))["status"])
        api.delete(second)
        frame = frames.until(lambda frame: list(frame.named) == ["third"])
        assert {job["name"]: job["status"] for job in frame.json["departed"]} == {
            "first": "Succeeded",
            "second": "Deleted",
        }
        assert {"namespace", "name", "kind", "status", "at"} <= set(frame.json["departed"][0])
        assert job_frames.until(lambda frame: not frame.items).warnings == ["gone"]
        api.create(pod("default/second", 2))
        assert job_frames.until(lambda frame: frame.items).items[0]["allocatedGpus"] == 2
        assert asked("list /api/v1/pods") == lists


def test_the_view_outlives_a_stall_and_restarts_of_both_servers(plane, api, prometheus, gputop, cleanup):
    api.create(pod("default/train", 2))
    prometheus.publish(gpu("default/train", duty=42))
    with gputop.live("-A --request-timeout 3s --prometheus-url", prometheus.url) as frames:
        frames.until(lambda frame: duty(frame) == 42 and not frame.json["stale"])
        prometheus.server.stop()
        try:
            plane.apiserver.process.send_signal(signal.SIGSTOP)
            assert "did not answer" in str(frames.until(lambda frame: "cluster-stale" in frame.warnings).json)
            plane.apiserver.stop()
            frame = frames.until(lambda frame: {"cluster-stale", "metrics-stale"} <= {*frame.warnings})
            assert (duty(frame), frame.items[0]["allocatedGpus"], frame.json["stale"]) == (42, 2, True)
        finally:
            plane.apiserver.stop()
            plane.apiserver.start()
            prometheus.server.start()
        api.create(pod("default/later", 1, age=0))
        prometheus.publish(gpu("default/train", duty=77))
        frames.until(lambda frame: (len(frame.items), duty(frame), frame.json["stale"]) == (2, 77, False))


@pytest.mark.parametrize("code", [410, 504])
def test_a_watch_that_cannot_resume_is_followed_by_a_new_list_and_watch(plane, api, gputop, cleanup, code):
    refused_versions, watching, changed = [], threading.Event(), threading.Event()

    def hold_first_pod_watch(path):
        """Keep back each watch from the first list's version, so that only a new list can show the changes."""
        url = urlsplit(path)
        query = parse_qs(url.query)
        if url.path != "/api/v1/pods" or "watch" not in query:
            return None
        if not refused_versions:
            refused_versions.extend(query["resourceVersion"])
        if query["resourceVersion"] != refused_versions:
            return None
        watching.set()
        changed.wait(120)
        return faults.status(504) if code == 504 else None

    def pod_lists():
        return sum(request.startswith("list /api/v1/pods") for request in plane.requests())

    _, leaving = api.create(pod("default/staying", 1), pod("default/leaving", 1))
    proxy = faults.Proxy(plane, plane.url, cleanup)
    proxy.choose = hold_first_pod_watch
    with gputop.live("-A --source none --server", proxy.url) as frames:
        frames.until(lambda frame: set(frame.named) == {"staying", "leaving"})
        assert watching.wait(60)
        api.delete(leaving)
        api.create(pod("default/missed", 1))
        if code == 410:  # A restarted server has forgotten the changes before its start, and answers 410 itself.
            plane.apiserver.stop()
            plane.apiserver.start()
        changed.set()
        frames.until(lambda frame: set(frame.named) == {"staying", "missed"} and not frame.json["stale"])
        lists = pod_lists()
        api.create(pod("default/watched", 1))
        frames.until(lambda frame: "watched" in frame.named)
        assert pod_lists() == lists


def test_without_the_right_to_watch_changes_arrive_by_polling(plane, api, grant, gputop):
    grant("bob", ["*"], ["get", "list"], namespace="polled")
    (leaving,) = api.create(pod("polled/leaving", 1))
    with gputop.live("job --source none", KUBECONFIG=plane.write_kubeconfig("bob", "polled")) as frames:
        frames.until(lambda frame: list(frame.named) == ["leaving"])
        api.delete(leaving)
        api.create(pod("polled/arriving", 1))
        frame = frames.until(lambda frame: list(frame.named) == ["arriving"])
    assert (frame.json["stale"], frame.json["complete"]) == (False, True)


def test_broken_watches_are_stale_while_a_healthy_view_follows_a_new_kind(plane, api, gputop, cleanup):
    """The views run side by side, since each has to wait for a watch to end or for the next API discovery."""

    def on_pod_watches(fault):
        return lambda path: fault if path.startswith("/api/v1/pods") and "watch=true" in path else None

    def too_deep_to_decode(handler, body):
        handler.reply(200, b'{"type": "ADDED", "object": ' + b"[" * 100_000 + b"\n")

    def view_through(choose):
        proxy = faults.Proxy(plane, plane.url, cleanup)
        proxy.choose = choose
        frames = cleanup.enter_context(gputop.live("-A --source none --server", proxy.url))
        frames.until(lambda frame: "train" in frame.named)
        return proxy, frames

    def is_fresh_and(condition):
        def check(frame):
            assert not frame.json["stale"], frame.json["warnings"]
            return condition(frame)

        return check

    api.create(pod("default/train", 2))
    views = {
        "the watch of pods is silent": view_through(on_pod_watches(faults.silence)),
        "not a watch event": view_through(on_pod_watches(too_deep_to_decode)),
        "answered 404": view_through(lambda path: None),
    }
    views["answered 404"][0].choose = lambda path: faults.status(404)
    _, healthy = view_through(lambda path: None)

    definition = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/xgboostjobs.kubeflow.org"
    api.define(("kubeflow.org/v1", "XGBoostJob"))
    cleanup.callback(api.call, "DELETE", definition, allow=[404])
    workers = {"Worker": {"replicas": 3, "template": objects.template(2)}}
    api.create(custom("kubeflow.org/v1", "XGBoostJob", "default/boost", {"xgbReplicaSpecs": workers}), keep=True)
    assert healthy.until(is_fresh_and(lambda frame: "boost" in frame.named)).named["boost"]["requestedGpus"] == 6
    api.call("DELETE", definition)

    for cause, (proxy, frames) in views.items():
        frame = frames.until(lambda frame, cause=cause: frame.json["stale"] and cause in str(frame.json["warnings"]))
        assert frame.named["train"]["allocatedGpus"] == 2
        proxy.choose = lambda path: None
    api.create(pod("default/later", 1))
    for _, frames in views.values():
        frames.until(lambda frame: set(frame.named) == {"train", "later"} and not frame.json["stale"])
    healthy.until(is_fresh_and(lambda frame: set(frame.named) == {"train", "later"}))
