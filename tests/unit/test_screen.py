"""The live screen, driven by Textual's pilot."""

import asyncio
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from rich.cells import cell_len

from kubectl_gputop.cli.top import first_pages
from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.collect.inventory import Inventory
from kubectl_gputop.collect.live import Live
from kubectl_gputop.demo.cluster import demo_cluster
from kubectl_gputop.demo.metrics import DemoSource
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.model.errors import ReportWarning
from kubectl_gputop.model.findings import RuleOptions
from kubectl_gputop.model.jobs import RemovedJob
from kubectl_gputop.model.reports import Question
from kubectl_gputop.render import views
from kubectl_gputop.tui.app import Top
from kubectl_gputop.tui.pages import JobPage, JobsPage, NodesPage
from kubectl_gputop.tui.spans import plain
from kubectl_gputop.tui.state import ScreenState


def demo():
    question = Question(criteria=RuleOptions(), hardware=True)
    return Live(Collector(Inventory(demo_cluster(), question, GpuResources(())), DemoSource()))


@pytest.fixture(scope="module")
def report():
    return demo().frame()


def shown(app):
    canvas = app.screen.children[0]
    return "\n".join(canvas.render_line(y).text for y in range(canvas.size.height))


def text_of(board):
    return "\n".join(map(plain, board.lines()))


def cursor(board):
    return next(plain(line) for line in board.lines() if line and line[0][1] == "reverse").split()


def drive(board, script, frames=None):
    """Without frames, the network never answers."""

    async def run():
        app = Top(board, frames or (lambda focus: threading.Event().wait()), 0.05)
        async with app.run_test(size=(80, 24)) as pilot:
            await script(app, pilot)

    asyncio.run(run())


def test_keys_work_while_the_network_hangs(report):
    board = ScreenState(report, [JobsPage()])

    async def script(app, pilot):
        assert "126 GPUs allocated, 142 requested" in shown(app) and "probably hung" in shown(app)
        await pilot.press("down", "j", "k")
        assert cursor(board)[1] == "whisper"
        await pilot.press("slash", *"nlp q", "backspace", "backspace", "enter")
        assert "whisper" not in shown(app) and "llama" in shown(app)
        await pilot.press("home", "enter", "end", "up", "enter")
        assert "jobs > llama > llama-worker-5" in shown(app) and "81559MiB" in shown(app)
        await pilot.press("escape", "escape", "escape")
        assert "whisper" in shown(app) and cursor(board)[1] == "llama"
        await pilot.press("question_mark")
        assert "reverse the order" in shown(app)
        await pilot.press("x", "s", "s", "home")
        assert "NAME▲" in shown(app) and cursor(board)[1] == "ablation"
        await pilot.press("r", "home")
        assert cursor(board)[1] == "whisper"
        await pilot.click(offset=(3, 4))
        assert cursor(board)[1] == "vit"
        await pilot.resize_terminal(200, 50)
        assert "PyTorchJob" in shown(app) and "POWER" not in shown(app)
        await pilot.press("w")
        assert "POWER" in shown(app)
        await pilot.press("q")
        assert app.return_code == 0

    drive(board, script)


def test_an_opened_job_gets_its_plots(report):
    live = demo()

    async def script(app, pilot):
        await pilot.press("enter")
        for _ in range(600):
            if "MEMORY 30m" in shown(app):
                break
            await pilot.pause(0.1)
        assert "DUTY 30m" in shown(app)

    drive(ScreenState(live.frame(), [JobsPage()]), script, live.frame)


def test_the_cursor_stays_on_its_job_when_rows_move(report):
    board = ScreenState(report, [JobsPage()])
    board.press("down")
    board.report = replace(report, jobs=report.jobs[::-1])
    assert cursor(board)[1] == "whisper"


def test_unknown_duty_sorts_last_both_ways(report):
    board = ScreenState(report, [JobsPage()])
    board.page.sort_header = "DUTY"
    for key in ("r", "r"):
        board.press(key)
        board.press("end")
        assert cursor(board)[1] == "ablation"


def test_an_instance_opens_directly_and_a_device_leads_to_its_job(report):
    board = ScreenState(report, first_pages(views.JOB_DETAIL, report, "llama-worker-5"))
    assert "llama-worker-5: Running on gpu-07" in text_of(board)
    board = ScreenState(report, [NodesPage()])
    board.press("enter")
    board.press("enter")
    assert "nodes > gpu-01 > llama" in text_of(board)


def test_one_cold_gpu_among_512_shows_at_80x24(report):
    llama = report.jobs[0]
    warm, cold = llama.instances[0], llama.instances[6]
    many = [replace(cold if n == 45 else warm, rank=n, pod=replace(warm.pod, name=f"w-{n}")) for n in range(64)]
    job = replace(llama, instances=tuple(many))
    grid = [
        line
        for line in text_of(ScreenState(replace(report, jobs=(job,)), [JobPage(job)])).splitlines()
        if line[:3] == "   "
    ]
    marks = "".join(grid[:-1])
    assert (marks.count("■"), marks.count("▁")) == (511, 1)


def test_a_deleted_job_and_stale_data_say_so(report):
    listing, opened = ScreenState(report, [JobsPage()]), ScreenState(report, [JobPage(report.jobs[0])])
    warning = ReportWarning("stale", "no route to [bold]host\x1b[2J", stale=True)
    departure = RemovedJob(report.jobs[0], report.now, deleted=True)
    listing.report = opened.report = replace(report, jobs=report.jobs[1:], departed=(departure,), warnings=(warning,))
    assert "Deleted" in text_of(listing) and "STALE" in text_of(listing)
    assert r"no route to [bold]host\x1b[2J" in text_of(listing)
    assert "nlp/llama was deleted" in text_of(opened) and "100%" not in text_of(opened)


KEYS = st.sampled_from(["up", "down", "end", "pagedown", "enter", "escape", "s", "S", "r", "w", "/", "?", "z"])


@settings(max_examples=60)
@given(st.lists(KEYS, max_size=15), st.integers(1, 220), st.integers(1, 60), st.booleans())
def test_any_keys_at_any_size_fill_the_screen(report, keys, width, height, nodes):
    board = ScreenState(report, [NodesPage() if nodes else JobsPage()])
    board.size = width, height
    for key in keys:
        board.press(key, key if len(key) == 1 else None)
        lines = board.lines()
        assert len(lines) == height
        assert width < 80 or all(cell_len(plain(line).rstrip()) <= width for line in lines)
