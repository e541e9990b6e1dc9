"""This module says how the screen starts for each view: how its results become frames, and which page opens."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from kubectl_gputop.render.views import StartPage
from kubectl_gputop.tui import pages
from kubectl_gputop.tui.frame import Frame, device_frame, host_frame, idle_frame, job_frame, node_frame


class Start(Struct, frozen=True, kw_only=True):
    """A start makes a frame from each result of a view, and the first page from the first frame."""

    frame: Callable[[Any], Frame]
    page: Callable[[Frame], pages.Page]


STARTS = {
    StartPage.JOBS: Start(frame=job_frame, page=lambda frame: pages.JobsPage()),
    StartPage.JOB: Start(frame=job_frame, page=lambda frame: pages.JobPage(frame.jobs[0])),
    StartPage.JOB_PERIOD: Start(frame=job_frame, page=lambda frame: pages.PeriodPage(frame.jobs[0])),
    StartPage.IDLE: Start(frame=idle_frame, page=lambda frame: pages.IdlePage()),
    StartPage.NODES: Start(frame=node_frame, page=lambda frame: pages.NodesPage()),
    StartPage.NODE_DEVICES: Start(frame=node_frame, page=lambda frame: pages.DevicesPage()),
    StartPage.DEVICES: Start(frame=device_frame, page=lambda frame: pages.DevicesPage()),
    StartPage.HOSTS: Start(frame=host_frame, page=lambda frame: pages.DevicesPage()),
}
