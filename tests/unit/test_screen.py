"""These tests drive the live screen, through its state or with Textual's pilot."""

import asyncio
import threading
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from rich.cells import cell_len
from textual import events

from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.cli.dispatch import gputop
from kubectl_gputop.cli.job import JobOptions
from kubectl_gputop.cli.job import job as job_command
from kubectl_gputop.cli.live_views import QUESTIONS
from kubectl_gputop.cli.options import parse_options
from kubectl_gputop.cli.screen import ClusterNavigator, first_pages
from kubectl_gputop.cli.session import Session
from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.collect.informer_factory import InformerFactory
from kubectl_gputop.commands.host import HostList
from kubectl_gputop.commands.idle import IdleList
from kubectl_gputop.commands.job import JobQuery, JobTotals, list_jobs
from kubectl_gputop.commands.node import list_nodes
from kubectl_gputop.demo.cluster import demo_cluster
from kubectl_gputop.demo.metrics import DemoSource
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.live.frames import LiveView
from kubectl_gputop.live.question import Question, with_rules
from kubectl_gputop.metrics.source import NoSource
from kubectl_gputop.model.errors import GputopError
from kubectl_gputop.model.jobs import RemovedJob
from kubectl_gputop.model.pods import GpuCount
from kubectl_gputop.model.samples import SENSORS
from kubectl_gputop.model.warnings import ReportWarning
from kubectl_gputop.render.devices import DEVICES
from kubectl_gputop.render.hosts import HOSTS
from kubectl_gputop.render.job_detail import JOB_DETAIL
from kubectl_gputop.render.jobs import JOBS, sort_jobs
from kubectl_gputop.render.nodes import NODE_DETAIL, NODES
from kubectl_gputop.render.periods import JOB_PERIOD
from kubectl_gputop.render.spans import plain
from kubectl_gputop.rules.context import RuleOptions
from kubectl_gputop.tui.app import Top
from kubectl_gputop.tui.job_pages import JobPage
from kubectl_gputop.tui.pages import IdlePage, JobsPage, NodePage, NodesPage
from kubectl_gputop.tui.state import Destination, ScreenState
from lab.processes import wait_for

# The demo has other jobs too, and one of them comes and goes every minute. These stay as they are.
STEADY_JOBS = {"nlp/llama", "speech/whisper", "vision/vit", "bio/folding", "vision/ablation"}


def demo():
    """Return a function from the job in focus to a result with the demo's jobs, nodes and devices."""
    query = JobQuery(selection=Selection(with_nodes=True))
    collector = Collector(
        InformerFactory(demo_cluster()),
        DemoSource(),
        replace(query.snapshot_request(), needs=query.snapshot_request().needs | SENSORS),
        GpuResources(),
    )
    collector.inventory.start()

    def everything(snapshot, collector, evaluate):
        jobs = list_jobs(snapshot, collector.history, query).jobs
        return replace(list_nodes(snapshot, NoSource(), query.selection), jobs=jobs)

    return LiveView(collector, Question(request=collector.request, function=everything)).frame


def steady_frame(frame):
    jobs = sort_jobs((job for job in frame.jobs if f"{job.namespace}/{job.name}" in STEADY_JOBS), "gpus")
    return replace(
        frame,
        jobs=jobs,
        departed=(),
        nodes=[node for node in frame.nodes if node.name in ("gpu-01", "gpu-02")],
        totals=JobTotals.of(jobs),
    )


@pytest.fixture(scope="module")
def result():
    return demo()(None)


@pytest.fixture(scope="module")
def frame(result):
    return steady_frame(result)


def shown(app):
    canvas = app.screen.children[0]
    return "\n".join(canvas.render_line(y).text for y in range(canvas.size.height))


def text_of(state):
    return "\n".join(map(plain, state.lines()))


def cursor(state):
    return next(plain(line) for line in state.lines() if line and line[0][1] == "reverse").split()


def drive(state, script, fetch=None, navigator=None):
    """Run the screen and its fetch loop. Without `fetch`, the network never answers."""
    app = Top(state, fetch or (lambda focus: threading.Event().wait()), 0.05, navigator)

    async def run():
        async with app.run_test(size=(80, 24)) as pilot:
            await script(app, pilot)

    asyncio.run(run())
    return app


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.05)


def test_keys_work_while_the_network_hangs(frame):
    state = ScreenState(frame, [JobsPage()])

    async def script(app, pilot):
        assert "104 GPUs allocated, 112 requested" in shown(app) and "probably hung" in shown(app)
        await pilot.press("down", "j", "k")
        assert cursor(state)[1] == "whisper"
        await pilot.press("slash", *"nlp q", "backspace", "backspace", "enter")
        assert "whisper" not in shown(app) and "llama" in shown(app)
        await pilot.press("home", "enter", "end", "home", "enter")
        assert "jobs > llama > llama-worker-5" in shown(app) and "79.6GiB" in shown(app)
        await pilot.press("escape", "escape", "escape")
        assert "whisper" in shown(app) and cursor(state)[1] == "llama"
        await pilot.press("question_mark")
        assert "reverse the order" in shown(app)
        await pilot.press("x", "s", "s", "home")
        assert "NAME▲" in shown(app) and cursor(state)[1] == "ablation"
        await pilot.press("r", "home")
        assert cursor(state)[1] == "whisper"
        await pilot.click(offset=(3, 4))
        assert cursor(state)[1] == "vit"
        await pilot.resize_terminal(200, 50)
        assert "PyTorchJob" in shown(app) and "POWER" not in shown(app)
        await pilot.press("w")
        assert "POWER" in shown(app)
        await pilot.press("q")
        assert app.return_code == 0

    drive(state, script)


def test_an_opened_job_gets_its_plots(frame):
    fetch = demo()

    async def script(app, pilot):
        await pilot.press("enter")
        await until(lambda: "MEMORY/GPU" in shown(app))
        assert "DUTY 30m" in shown(app)

    drive(ScreenState(frame, [JobsPage()]), script, lambda focus: steady_frame(fetch(focus)))


def test_an_error_while_fetching_closes_the_screen_and_is_returned(frame):
    error, ready = RuntimeError("broken"), threading.Event()

    def fetch(focus):
        ready.wait()
        raise error

    async def script(app, pilot):
        ready.set()
        await until(lambda: app.return_value)

    assert drive(ScreenState(frame, [JobsPage()]), script, fetch).return_value is error


@pytest.mark.parametrize(
    ("view", "column", "totals"),
    [
        (JOBS, "GPUS", "allocated"),
        (JOB_DETAIL, "INSTANCE", "allocated"),
        (JOB_PERIOD, "INSTANCE", "allocated"),
        (NODES, "UNHEALTHY", "allocated"),
        (NODE_DETAIL, "UNHEALTHY", "allocated"),
        (DEVICES, "HOLDER", "allocated"),
        (HOSTS, "TEMP", "devices"),
    ],
)
def test_each_view_opens_its_page(result, view, column, totals):
    frame = HostList(header=result.header, devices=result.devices) if view is HOSTS else result
    state = ScreenState(frame, first_pages(view, frame))
    state.size = 200, 50
    assert column in text_of(state) and totals in plain(state.lines()[1])


def test_the_idle_page_names_the_jobs_that_are_hung_or_could_not_be_judged(result):
    hung, unknown = result.jobs[:2]
    frame = IdleList(header=result.header, hung_jobs=(hung,), unknown_jobs=(unknown,))
    shown_text = text_of(ScreenState(frame, [IdlePage()]))
    assert "0 GPUs allocated to jobs with idle GPUs" in shown_text
    assert f"Probably hung: {hung.path}" in shown_text and f"lack of samples: {unknown.path}" in shown_text


@pytest.mark.parametrize("view", [JOBS, NODES, DEVICES])
def test_at_80_columns_only_notes_are_cut(result, view):
    state = ScreenState(result, first_pages(view, result))
    state.size = 80, 200
    assert [line for line in text_of(state).splitlines() if "…" in line.rstrip()[:-1]] == []


def test_the_gpus_column_sorts_by_what_is_requested(frame):
    running, waiting = frame.jobs[0], replace(frame.jobs[1], allocated=GpuCount(), requested=GpuCount(gpus=512))
    state = ScreenState(replace(frame, jobs=(running, waiting)), [JobsPage()])
    state.page.sort_column_id = "gpus"
    assert cursor(state)[1] == waiting.name


def test_the_cursor_stays_on_its_job_when_rows_move(frame):
    state = ScreenState(frame, [JobsPage()])
    state.press("down")
    state.frame = replace(frame, jobs=frame.jobs[::-1])
    assert cursor(state)[1] == "whisper"


def test_unknown_duty_sorts_last_both_ways(frame):
    state = ScreenState(frame, [JobsPage()])
    state.page.sort_column_id = "duty"
    for key in ("r", "r"):
        state.press(key)
        state.press("end")
        assert cursor(state)[1] == "ablation"


def test_an_instance_opens_directly_and_a_device_leads_to_its_job(frame):
    state = ScreenState(frame, first_pages(JOB_DETAIL, frame, "llama-worker-5"))
    assert "llama-worker-5: Running on gpu-07" in text_of(state)
    state = ScreenState(frame, [NodesPage()])
    state.press("enter")
    state.press("enter")
    assert "nodes > gpu-01 > llama" in text_of(state)


def test_one_cold_gpu_among_512_shows_at_80x24(frame):
    llama = frame.jobs[0]
    warm, cold = llama.instances[0], llama.instances[6]
    many = [replace(cold if n == 45 else warm, rank=n, pod=replace(warm.pod, name=f"w-{n}")) for n in range(64)]
    job = replace(llama, instances=tuple(many))
    grid = [
        line
        for line in text_of(ScreenState(replace(frame, jobs=(job,)), [JobPage(job)])).splitlines()
        if line[:3] == "   "
    ]
    marks = "".join(grid[:-1])
    assert (marks.count("■"), marks.count("▁")) == (511, 1)


def screen_of(frame, pages, size=(80, 24), **settings):
    state = ScreenState(frame, pages, **settings)
    state.size = size
    return text_of(state).splitlines()


def test_the_header_counts_findings_and_free_gpus_and_qualifies_the_duty(result):
    findings = tuple(
        finding for job in result.jobs for finding in job.findings if finding.id in ("gpu-xid", "job-hung")
    )
    header = screen_of(replace(result, findings=findings), [JobsPage()])[1]
    assert header.startswith("1 error, 1 warning ") and "10 free" in header and header.rstrip().endswith("64 hung")
    header = screen_of(replace(result, findings=()), [JobsPage()])[1]
    assert "warning" not in header and "hung" not in header


def test_a_list_previews_its_row_only_where_there_is_room(frame):
    assert not any("job-hung" in line for line in screen_of(frame, [JobsPage()], (80, 18)))
    assert any("job-hung" in line for line in screen_of(frame, [JobsPage()], (200, 50)))


def test_a_nodes_page_has_its_state_its_plots_and_its_devices():
    page = "\n".join(screen_of(demo()("gpu-17"), [NodePage("gpu-17")]))
    assert "gpu-17  Cordoned  8 x NVIDIA-H100-80GB-HBM3, 0 allocated, 0 free" in page
    assert "DUTY 30m" in page and page.count("/79.6GiB") == 8


def test_the_live_screen_shows_label_columns(frame):
    header, llama = screen_of(frame, [JobsPage()], (200, 50), label_keys=("team",))[2:4]
    assert llama[header.index("TEAM") :].startswith("nlp")


@pytest.mark.parametrize(
    ("keys", "pod"),
    [((), "llama-worker-5"), (("down",), "whisper-master-0"), (("enter", "down"), "llama-master-0")],
)
def test_the_log_is_that_of_the_instance_or_else_the_culprit_or_else_the_chief(frame, keys, pod):
    state = browsing(frame)
    for key in keys:
        press(state, key)
    assert state.pod_under_cursor().name == pod


def test_a_deleted_job_and_stale_data_say_so(frame):
    listing, opened = ScreenState(frame, [JobsPage()]), ScreenState(frame, [JobPage(frame.jobs[0])])
    warning = ReportWarning("stale", "no route to [bold]host\x1b[2J", stale=True)
    removed = RemovedJob(frame.jobs[0], frame.header.now, deleted=True)
    header = replace(frame.header, warnings=(warning,))
    listing.frame = opened.frame = replace(frame, header=header, jobs=frame.jobs[1:], departed=(removed,))
    assert "just deleted" in text_of(listing) and "STALE" in text_of(listing)
    assert r"no route to [bold]host\x1b[2J" in text_of(listing)
    assert "nlp/llama was deleted" in text_of(opened) and "100%" not in text_of(opened)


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


def browsing(frame):
    return ScreenState(frame, [JobsPage()], destination=Destination(JobsPage, None), lists=list(QUESTIONS))


def press(state, *keys):
    for key in keys:
        state.press(key, key if len(key) == 1 else None)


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


def test_a_narrow_screen_cuts_names_before_a_short_note(frame):
    long_named = replace(frame.jobs[1], name="a-job-with-a-very-long-name")
    state = ScreenState(replace(frame, jobs=(frame.jobs[0], long_named)), [JobsPage()])
    state.size = 40, 24
    assert "probably hung 23m" in text_of(state)


def test_without_a_cluster_its_keys_do_nothing(frame):
    state = ScreenState(frame, [JobsPage()])
    before = text_of(state)
    press(state, *"2nyt")
    assert text_of(state) == before and "namespace" not in before


@pytest.mark.parametrize("word", ["grace", "team=red"])
def test_the_filter_finds_owners_and_labels(frame, word):
    job = replace(frame.jobs[1], owner="Grace", labels={"team": "red"})
    state = browsing(replace(frame, jobs=(frame.jobs[0], job)))
    press(state, "/", *word)
    assert "whisper" in text_of(state) and "llama" not in text_of(state)


KEYS = st.sampled_from([*"5nty", "up", "down", "end", "pagedown", "enter", "escape", "s", "S", "r", "w", "/", "?", "z"])


@settings(max_examples=60)
@given(st.lists(KEYS, max_size=15), st.integers(1, 220), st.integers(1, 60), st.booleans())
def test_any_keys_at_any_size_fill_the_screen(frame, keys, width, height, nodes):
    state = ScreenState(
        frame, [NodesPage() if nodes else JobsPage()], destination=Destination(JobsPage, None), lists=list(QUESTIONS)
    )
    state.size = width, height
    for key in keys:
        state.press(key, key if len(key) == 1 else None)
        lines = state.lines()
        assert len(lines) == height
        assert width < 80 or all(cell_len(plain(line).rstrip()) <= width for line in lines)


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
