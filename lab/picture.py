"""`make picture`: the live screen on the demo's cluster, as the README shows it."""

import asyncio
import re
from pathlib import Path

from kubectl_gputop.collect.collector import Collector
from kubectl_gputop.collect.inventory import Inventory
from kubectl_gputop.collect.live import Live
from kubectl_gputop.demo.cluster import demo_cluster
from kubectl_gputop.demo.metrics import DemoSource
from kubectl_gputop.discovery.resources import GpuResources
from kubectl_gputop.model.findings import RuleOptions
from kubectl_gputop.model.reports import Question
from kubectl_gputop.tui.app import Top
from kubectl_gputop.tui.pages import JobsPage
from kubectl_gputop.tui.state import ScreenState

DOCS = Path(__file__).resolve().parent.parent / "docs"


async def draw(name: str, size: tuple[int, int], *keys: str) -> None:
    live = Live(Collector(Inventory(demo_cluster(), Question(criteria=RuleOptions()), GpuResources(())), DemoSource()))
    app = Top(ScreenState(live.frame(), [JobsPage()]), live.frame, 0.5)
    async with app.run_test(size=size) as pilot:
        await pilot.press(*keys)
        await pilot.pause(3)
        picture = app.export_screenshot(title="kubectl gputop -A --refresh --demo", simplify=True)
    # The export would fetch its font from the web.
    (DOCS / name).write_text(re.sub(r"@font-face \{.*?\}|<!--.*?-->", "", picture, flags=re.DOTALL))


asyncio.run(draw("jobs.svg", (126, 15)))
asyncio.run(draw("job.svg", (126, 21), "enter", *["down"] * 6))
