"""Moving between the live screen's views, namespaces and contexts, and what each move fetches."""

import asyncio
import threading
from functools import partial

import pytest
from textual import events

from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.cli.dispatch import gputop
from kubectl_gputop.cli.job import JobOptions
from kubectl_gputop.cli.job import job as job_command
from kubectl_gputop.cli.live_views import QUESTIONS
from kubectl_gputop.cli.options import parse_options
from kubectl_gputop.cli.screen import ClusterNavigator
from kubectl_gputop.cli.session import Session
from kubectl_gputop.collect.informer_factory import InformerFactory
from kubectl_gputop.commands.job import JobQuery, list_jobs
from kubectl_gputop.demo.cluster import demo_cluster
from kubectl_gputop.demo.metrics import DemoSource
from kubectl_gputop.live.frames import LiveView
from kubectl_gputop.live.question import with_rules
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.rules.context import RuleOptions
from kubectl_gputop.tui.pages import JobsPage
from kubectl_gputop.tui.state import Destination, ScreenState
from lab.processes import wait_for
from tests.unit.screens import browsing, demo, drive, press, shown, steady_frame, text_of, until


@pytest.fixture(scope="module")
def frame():
    return steady_frame(demo()(None))


@pytest.fixture
def factories(monkeypatch):
    made = []

    def make(*args):
        made.append(InformerFactory(*args))
        return made[-1]

    monkeypatch.setattr("kubectl_gputop.cli.session.InformerFactory", make)
    return made


def session_of(*flags):
    return Session(parse_options(JobOptions, job_command.make_context("job", list(flags), **gputop.context_settings)))


@pytest.fixture
def session(factories):
    opened = session_of("--demo")
    yield opened
    opened.end_watches()


@pytest.fixture
def navigator(session):
    question = with_rules(JobQuery().snapshot_request(), list_jobs, JobQuery())
    first_view = LiveView(session.collector(question.request, watch=True), question)
    return ClusterNavigator({"": session}, "", first_view, Selection(), RuleOptions())


def test_keys_reach_every_view_while_the_first_one_hangs(frame, navigator, factories):
    state = browsing(frame)

    async def script(app, pilot):
        for key, column in (
            ("2", "gpu-01"),
            ("3", "HOLDER"),
            ("4", "IDLE"),
            ("5", "PROBLEM"),
            ("6", "job-started"),
        ):
            await pilot.press(key)
            await until(lambda column=column: column in shown(app))
        await pilot.press("n", *"bio", "enter", "3")
        await until(lambda: "HOLDER" in shown(app))
        assert {device.node for device in state.frame.devices} == {"gpu-13"}
        await pilot.press("n", *"nlp", "enter", "1")
        await until(lambda: "llama" in shown(app))
        assert "whisper" not in shown(app)
        assert [factory._closed.is_set() for factory in factories] == [True, True, False]
        await pilot.press("slash", *"llama", "enter", "enter", "T")
        await until(lambda: any(job.history and job.history.seconds == 600 for job in state.frame.jobs))
        await pilot.press("y")
        await until(lambda: "Next: kubectl" in shown(app))

    drive(state, script, navigator=navigator)


def test_a_key_switches_the_context_and_keeps_the_view(frame):
    state = ScreenState(
        frame, [JobsPage()], False, Destination(JobsPage, "nlp", "east"), list(QUESTIONS), ["east", "west"]
    )
    press(state, "4", "c")
    assert state.destination.context == "west" and text_of(state).startswith("gputop west / nlp  idle")
    press(state, "c")
    assert state.destination.context == "east"


def test_a_switch_of_view_lists_nothing_twice(navigator, session, monkeypatch):
    paths = []
    monkeypatch.setattr(session.client, "list", partial(counted, paths, session.client.list))
    for page in [*QUESTIONS] * 2:
        assert navigator.open(Destination(page, None))(None).header.complete
    assert paths.count("pods") == paths.count("nodes") == 1


def counted(names, list_objects, resource, *args, **filters):
    names.append(str(resource))
    return list_objects(resource, *args, **filters)


class StuckNavigator:
    """None of its views and explanations ever arrives, until it is released."""

    def __init__(self, frame):
        self.frame, self.started, self.release = frame, [], threading.Event()

    def open(self, destination):
        return partial(self._fetch, destination.page)

    def set_plot_seconds(self, seconds):
        pass

    def explain(self, job):
        self._fetch("why", None)
        raise GputopError("no answer")

    def _fetch(self, subject, focus):
        self.started.append(subject)
        self.release.wait()
        return self.frame


def test_a_burst_of_keys_starts_few_fetches_and_the_last_view_arrives(frame):
    navigator = StuckNavigator(frame)

    async def script(app, pilot):
        for key in ["y", "escape"] * 10 + [*"13"] * 30 + ["2"]:
            app.on_key(events.Key(key, key if len(key) == 1 else None))
            await asyncio.sleep(0.002)
        assert navigator.started.count("why") == 1 and len(navigator.started) <= 4
        navigator.release.set()
        await until(lambda: "UNHEALTHY" in shown(app) or "FREE" in shown(app))

    drive(browsing(frame), script, navigator=navigator)


def refuse(*args, **kwargs):
    raise GputopError("connection refused.")


def test_a_view_that_is_opened_while_the_server_is_down_recovers_by_itself(frame, navigator, session, monkeypatch):
    async def script(app, pilot):
        with monkeypatch.context() as outage:
            outage.setattr(session.client.transport, "request", refuse)
            await pilot.press("2")
            await until(lambda: "connection refused" in shown(app))
        await until(lambda: "gpu-01" in shown(app))

    drive(browsing(frame), script, navigator=navigator)


def test_a_new_namespace_never_shows_the_frames_of_the_last_one(frame):
    state = browsing(frame)
    first = state.destination
    press(state, "n", *"b/i'o", "enter")
    state.receive(first, frame)
    assert state.destination.namespace == "bio" and "llama" not in text_of(state) and "GPUs" not in text_of(state)
    press(state, "n", "enter")
    assert state.destination.namespace is None


def test_a_denied_view_gives_the_cause_and_a_way_back(frame):
    state = browsing(frame)
    press(state, "2")
    state.receive(state.destination, GputopError("you may not list nodes."))
    assert "you may not list nodes." in text_of(state)
    press(state, "escape")
    state.receive(state.destination, frame)
    assert state.destination.page is JobsPage and "llama" in text_of(state)


def test_views_reuse_their_connections_to_prometheus(monkeypatch):
    made = []
    monkeypatch.setattr("kubectl_gputop.cli.session.PrometheusConnection", lambda *args: made.append(args))
    monkeypatch.setattr(Session, "client", demo_cluster())
    session = session_of()
    for namespace in [None, "nlp", "bio"] * 3:
        session.end_watches()
        session.collector(JobQuery(selection=Selection(namespace=namespace)).snapshot_request(), watch=True)
    assert len(made) == 2


def test_findings_from_history_come_with_the_first_samples_after_an_outage(session, monkeypatch):
    monkeypatch.setattr("kubectl_gputop.live.background._MAX_PAUSE_SECONDS", 0)
    monkeypatch.setattr(DemoSource, "refresh_seconds", 3600)
    question = with_rules(JobQuery().snapshot_request(), list_jobs, JobQuery())
    with session.collector(question.request, watch=True) as collector:
        view = LiveView(collector, question)

        def finding_ids():
            return {finding.id for job in view.frame().jobs for finding in job.findings}

        with monkeypatch.context() as outage:
            outage.setattr(DemoSource, "read", refuse)
            assert "job-hung" not in finding_ids()
        assert wait_for(lambda: "job-hung" in finding_ids(), "the finding", 20)
