"""Reads the few verdicts that Kubernetes gives only as text."""

import re

_PREEMPTION = re.compile(r"\s*(no new claims to deallocate,\s*)?preemption: .*", re.DOTALL)
_MISMATCH = (
    r"\d+ node\(s\) (had untolerated taint(\(s\)| \{[^{}]*\})|were unschedulable"
    r"|didn't match Pod's node affinity/selector)"
)
_ONLY_MISMATCHES = re.compile(rf"0/\d+ nodes are available: {_MISMATCH}(, {_MISMATCH})*\.?")
_QUOTA_REFUSAL = re.compile(r"(?:exceeded|failed) quota: ([a-z0-9.-]+)")


def without_preemption(message: str) -> str:
    return _PREEMPTION.sub("", message)


def says_no_node_matches(message: str) -> bool:
    """Whether the scheduler rejected every node for a taint, a cordon or a selector."""
    return bool(_ONLY_MISMATCHES.fullmatch(without_preemption(message)))


def refusing_quota(message: str) -> str | None:
    """Return the name of the quota that a FailedCreate event blames."""
    match = _QUOTA_REFUSAL.search(message)
    return match[1] if match else None
