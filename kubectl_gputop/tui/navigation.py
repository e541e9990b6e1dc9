"""This module names the views that the keys switch between, and what the screen needs to get them."""

from collections.abc import Callable
from enum import StrEnum
from typing import Protocol

from msgspec import Struct

from kubectl_gputop.commands.why import ExplainedJob
from kubectl_gputop.model.jobs import Job, JobKey
from kubectl_gputop.tui.frame import Frame


class Listing(StrEnum):
    """A listing is what a view lists. The keys 1 to 5 choose one, in this order."""

    JOBS = "jobs"
    NODES = "nodes"
    DEVICES = "devices"
    IDLE = "idle"
    FINDINGS = "findings"

    @property
    def namespaced(self) -> bool:
        return self is not Listing.NODES


class Destination(Struct, frozen=True, eq=False):
    """A destination is one visit to a view. It equals only itself, so a late frame of an earlier visit is dropped."""

    listing: Listing
    namespace: str | None
    """None stands for all namespaces."""


class Navigator(Protocol):
    """A navigator gets the data that the keys ask for. Only `explain` and the functions from `open` may block."""

    def open(self, destination: Destination) -> Callable[[JobKey | None], Frame]:
        """Close the current view's watches, and return a function that fetches the frames of the new view."""

    def set_plot_seconds(self, seconds: float) -> None: ...

    def explain(self, job: Job) -> ExplainedJob: ...
