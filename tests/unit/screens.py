"""Frames of the demo, and ways to drive and read the live screen."""

import asyncio
import threading

from msgspec.structs import replace

from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.cli.live_views import QUESTIONS
from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.collect.informer_factory import InformerFactory
from kubectl_gputop.commands.job import JobQuery, JobTotals, list_jobs
from kubectl_gputop.commands.node import list_nodes
from kubectl_gputop.demo.cluster import demo_cluster
from kubectl_gputop.demo.metrics import DemoSource
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.live.frames import LiveView
from kubectl_gputop.live.question import Question
from kubectl_gputop.metrics.source import NoSource
from kubectl_gputop.model.samples import SENSORS
from kubectl_gputop.render.jobs import sort_jobs
from kubectl_gputop.render.spans import plain
from kubectl_gputop.tui.app import Top
from kubectl_gputop.tui.pages import JobsPage
from kubectl_gputop.tui.state import Destination, ScreenState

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


def shown(app):
    canvas = app.screen.children[0]
    return "\n".join(canvas.render_line(y).text for y in range(canvas.size.height))


def text_of(state):
    return "\n".join(map(plain, state.lines()))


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


def browsing(frame):
    return ScreenState(frame, [JobsPage()], destination=Destination(JobsPage, None), lists=list(QUESTIONS))


def press(state, *keys):
    for key in keys:
        state.press(key, key if len(key) == 1 else None)
