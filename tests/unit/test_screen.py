"""What the live screen's pages show, and their keys."""

import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from rich.cells import cell_len

from kubectl_gputop.cli.live_views import QUESTIONS
from kubectl_gputop.cli.screen import first_pages
from kubectl_gputop.commands.host import HostList
from kubectl_gputop.commands.idle import IdleList
from kubectl_gputop.model.jobs import RemovedJob
from kubectl_gputop.model.pods import GpuCount
from kubectl_gputop.model.warnings import ReportWarning
from kubectl_gputop.render.devices import DEVICES
from kubectl_gputop.render.hosts import HOSTS
from kubectl_gputop.render.job_detail import JOB_DETAIL
from kubectl_gputop.render.jobs import JOBS
from kubectl_gputop.render.nodes import NODE_DETAIL, NODES
from kubectl_gputop.render.periods import JOB_PERIOD
from kubectl_gputop.render.spans import plain
from kubectl_gputop.tui.job_pages import JobPage
from kubectl_gputop.tui.pages import IdlePage, JobsPage, NodePage, NodesPage
from kubectl_gputop.tui.state import Destination, ScreenState
from tests.unit.screens import browsing, demo, drive, press, shown, steady_frame, text_of, until


@pytest.fixture(scope="module")
def result():
    return demo()(None)


@pytest.fixture(scope="module")
def frame(result):
    return steady_frame(result)


def cursor(state):
    return next(plain(line) for line in state.lines() if line and line[0][1] == "reverse").split()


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
