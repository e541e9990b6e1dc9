"""What the screen needs to switch between views."""

from typing import Any, Protocol

from msgspec import Struct

from kubectl_gputop.commands.why import ExplainedJob
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.tui.feed import Fetch
from kubectl_gputop.tui.pages import Page


class Destination(Struct, frozen=True, eq=False):
    """One visit to a view. It equals only itself, so a late frame of an earlier visit is dropped."""

    page: type[Page[Any]]
    namespace: str | None
    """None stands for all namespaces."""


class Navigator(Protocol):
    """A navigator gets the data that the keys ask for. Only `explain` and the functions from `open` may block."""

    def open(self, destination: Destination) -> Fetch:
        """Leave the current view, and return a function that fetches the frames of the new one."""

    def set_plot_seconds(self, seconds: float) -> None: ...

    def explain(self, job: Job) -> ExplainedJob: ...
