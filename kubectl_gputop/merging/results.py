"""Finds the function that merges a type of result."""

from collections.abc import Callable
from typing import Any

from kubectl_gputop.commands.check import CheckResult
from kubectl_gputop.commands.device import DeviceList
from kubectl_gputop.commands.events import Timeline
from kubectl_gputop.commands.fit import FitReport
from kubectl_gputop.commands.idle import IdleList
from kubectl_gputop.commands.job import GroupList, JobList
from kubectl_gputop.commands.node import NodeList
from kubectl_gputop.commands.usage import UsageReport
from kubectl_gputop.merging import lists
from kubectl_gputop.merging.answers import Answers
from kubectl_gputop.merging.usage import merge_usage
from kubectl_gputop.merging.verdicts import merge_checks, merge_fits
from kubectl_gputop.model.results import R

_MERGES: dict[type, Callable[[Answers[Any]], Any]] = {
    JobList: lists.merge_jobs,
    GroupList: lists.merge_job_groups,
    NodeList: lists.merge_nodes,
    DeviceList: lists.merge_devices,
    IdleList: lists.merge_idle_jobs,
    Timeline: lists.merge_timelines,
    CheckResult: merge_checks,
    FitReport: merge_fits,
    UsageReport: merge_usage,
}


def merge(answers: Answers[R]) -> R:
    merged: R = _MERGES[type(answers.first)](answers)
    return merged
