"""Reads the few verdicts that Kubernetes and Kueue give only as text."""

import re

_PREEMPTION = re.compile(r"\s*(no new claims to deallocate,\s*)?preemption: .*", re.DOTALL)
_MISMATCH = (
    r"\d+ node\(s\) (had untolerated taint(\(s\)| \{[^{}]*\})|were unschedulable"
    r"|didn't match Pod's node affinity/selector)"
)
_ONLY_MISMATCHES = re.compile(rf"0/\d+ nodes are available: {_MISMATCH}(, {_MISMATCH})*\.?")
_MODELLED = rf"{_MISMATCH}|\d+ (Insufficient|Too many pods)"
_NEVER_ADMITTED = (
    r"(LocalQueue|ClusterQueue) \S+ doesn't exist|namespace doesn't match ClusterQueue selector"
    r"|resource \S+ unavailable in ClusterQueue"
)
_FLAVOR = r"flavor ([a-z0-9.-]*[a-z0-9])"
_UNSUITABLE_FLAVORS = (rf"{_FLAVOR} doesn't match node affinity", rf"untolerated taint .*? in {_FLAVOR}")
_SMALL_FLAVOR = rf"insufficient quota for \S+ in {_FLAVOR}"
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


def says_nothing_that_we_model(message: str) -> bool:
    """Whether kube-scheduler refused the pod before it came to the nodes' room, taints and labels."""
    return message.startswith("0/") and " nodes are available: " in message and not re.search(_MODELLED, message)


def says_only_what_we_model(message: str) -> bool:
    reasons = re.findall(r"(?::|,) (\d+ [^,]*(?:\{[^{}]*\})?)", message)
    return bool(reasons) and all(re.match(_MODELLED, reason) for reason in reasons)


def insufficient_resources(message: str) -> list[str]:
    return re.findall(r"Insufficient ([\w./-]*\w)", message)


def says_never_admitted(message: str, may_shrink: bool) -> bool:
    """Whether Kueue's verdict would hold even if the cluster were empty. It has a part for each pod set and flavor."""
    patterns = _UNSUITABLE_FLAVORS if may_shrink else (*_UNSUITABLE_FLAVORS, _SMALL_FLAVOR)
    for part in message.split("couldn't assign flavors to pod set ")[1:]:
        ruled_out = {flavor for pattern in patterns for flavor in re.findall(pattern, part)}
        if ruled_out and ruled_out == set(re.findall(_FLAVOR, part)) and "topology " not in part:
            return True
    return bool(re.search(_NEVER_ADMITTED, message))


def short_cause(message: str, pod_gpus: int = 0) -> str | None:
    """Put a quota's or the scheduler's refusal of a pod into a few words. Return None for any other message."""
    if refusing_quota(message):
        amounts = re.search(r"used: ([^=]*gpu[^=]*)=(\d+), limited: \1=(\d+)$", message)
        return f"over quota {amounts[2]}/{amounts[3]}" if amounts else "refused by quota"
    if " nodes are available" not in message:
        return None
    if says_no_node_matches(message):
        return "no node matches"
    lacking = [name.rpartition("/")[2] for name in insufficient_resources(message)]
    if not lacking or "Too many pods" in message or not says_only_what_we_model(without_preemption(message)):
        return "unschedulable"
    return f"no node has {pod_gpus} free" if lacking == ["gpu"] and pod_gpus else f"too little {' or '.join(lacking)}"
