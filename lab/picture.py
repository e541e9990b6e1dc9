"""`make picture`: draws the README's pictures of the live screen on the demo's cluster."""

import asyncio
import html
import re
from pathlib import Path

from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.collect.informer_factory import InformerFactory
from kubectl_gputop.commands.job import JobQuery, list_jobs
from kubectl_gputop.demo.cluster import demo_cluster
from kubectl_gputop.demo.metrics import DemoSource
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.live.frames import LiveView
from kubectl_gputop.live.question import with_rules
from kubectl_gputop.tui.app import Top
from kubectl_gputop.tui.feed import FetchFrame
from kubectl_gputop.tui.pages import JobsPage
from kubectl_gputop.tui.state import ScreenState

DOCS = Path(__file__).resolve().parent.parent / "docs"
CELL_WIDTH = 12.2
TEXT = re.compile(r'<text (class="[^"]+") x="([^"]+)" (y="[^"]+") textLength[^>]*>([^<]*)</text>')


def demo_frames() -> FetchFrame:
    query = JobQuery()
    collector = Collector(InformerFactory(demo_cluster()), DemoSource(), query.snapshot_request(), GpuResources())
    collector.inventory.start()
    return LiveView(collector, with_rules(collector.request, list_jobs, query)).frame


def on_the_grid(text: re.Match[str]) -> str:
    """Places each word and each symbol by itself, so that columns line up in any font and any viewer."""
    style, left, row, content = text.groups()
    return "".join(
        f'<text {style} x="{float(left) + piece.start() * CELL_WIDTH:.1f}" {row}>{html.escape(piece[0])}</text>'
        for piece in re.finditer(r"[!-~]+|\S", html.unescape(content))
    )


async def draw(name: str, size: tuple[int, int], *keys: str) -> None:
    fetch = demo_frames()
    app = Top(ScreenState(fetch(None), [JobsPage()]), fetch, 0.5)
    async with app.run_test(size=size) as pilot:
        await pilot.press(*keys)
        await pilot.pause(3)
        picture = app.export_screenshot(title="kubectl gputop -A --refresh --demo", simplify=True)
    # The export would fetch its font from the web.
    picture = re.sub(r"@font-face \{.*?\}|<!--.*?-->", "", picture, flags=re.DOTALL)
    (DOCS / name).write_text(TEXT.sub(on_the_grid, picture))


asyncio.run(draw("jobs.svg", (120, 34)))
asyncio.run(draw("job.svg", (120, 30), "enter"))
