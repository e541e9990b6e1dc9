"""Explains pods without a node in the words of the scheduler and the autoscaler. Our model adds to them."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from kubectl_gputop.model import control_plane_messages as messages
from kubectl_gputop.model.demands import Demand
from kubectl_gputop.model.events import Event
from kubectl_gputop.model.explanations import Cause, Evidence, Explanation
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.lookups import Lookups
from kubectl_gputop.model.pods import Pod
from kubectl_gputop.model.queues import VOLCANO, PodGroup
from kubectl_gputop.model.units import duration
from kubectl_gputop.scheduling import volcano
from kubectl_gputop.scheduling.shortage import amount_of

_SCALING = {
    "TriggeredScaleUp": "is adding a node",
    "Nominated": "is adding a node",
    "FailedScaleUp": "could not add a node",
    "NotTriggerScaleUp": "will not add a node",
    "NoCompatibleInstanceTypes": "cannot add a node",
}
_KARPENTER_REFUSAL = "Failed to schedule pod"


def _pod_events(lookups: Lookups, job: Job) -> list[Event]:
    """Return the newest Event of each source and reason about the job's unscheduled pods, the newest first."""
    uids = {pod.uid for pod in job.unscheduled_pods()}
    newest: dict[object, Event] = {}
    for event in (lookups.events(job.namespace) if uids else None) or ():
        if event.subject_uid in uids and (event.reason in _SCALING or event.is_warning):
            newest.setdefault((event.source, event.reason, bool(_scaling_in_words(event))), event)
    return list(newest.values())


def _scaling_in_words(event: Event) -> str | None:
    is_refusal = event.reason == "FailedScheduling" and (
        "karpenter" in event.source or event.message.startswith(_KARPENTER_REFUSAL)
    )
    if event.reason == "Nominated" and "nodeclaim/" not in event.message and "node/" in event.message:
        return "expects the pod to go to a node that exists"
    return "cannot add a node" if is_refusal else _SCALING.get(event.reason)


def scheduler_words(lookups: Lookups, job: Job, groups: Sequence[PodGroup]) -> list[Evidence]:
    """Quote each distinct verdict once, from the pods' conditions, or else their Events, and from their group."""
    quotes = [(pod.reason, pod.name) for pod in job.unscheduled_pods() if pod.reason]
    events = (event for event in _pod_events(lookups, job) if not _scaling_in_words(event))
    quotes = quotes or [(messages.without_preemption(event.message), event.subject_name) for event in events]
    facts = [Evidence(source="scheduler", text=text, pod=pod) for text, pod in quotes]
    facts += [Evidence(source="queue", text=text) for group in groups for _, text in group.refusals if text]
    distinct: dict[str, Evidence] = {}
    for fact in facts:
        distinct.setdefault(fact.text, fact)
    return list(distinct.values())


def explain_refusal(
    lookups: Lookups, job: Job, groups: Sequence[PodGroup] | None, modelled: Explanation | None, now: float
) -> Explanation | None:
    """Return None if nobody has spoken, and `modelled`, the obstacle that our model of the nodes sees, is None too."""
    pods, quotes = job.unscheduled_pods(), scheduler_words(lookups, job, groups or ())
    words = quotes[0].text if quotes else ""
    scaling = [event for event in _pod_events(lookups, job) if _scaling_in_words(event)]
    # No new node helps a pod that the scheduler refuses before it looks at any.
    if scaling and not (messages.says_nothing_that_we_model(words) and not re.search(r": \d+ node", words)):
        return _led_by(_scaling(scaling, now), modelled)
    if pods and not quotes and groups == [] and (ignored := _not_looked_at(pods[0], modelled)):
        return ignored
    if modelled and not messages.says_nothing_that_we_model(words):
        return modelled
    if pending := [group for group in groups or () if (group.api_group, group.phase) == (VOLCANO, "Pending")]:
        return volcano.not_enqueued(lookups, job.namespace, pending[0])
    return _led_by(_refused(words, pods[0] if pods else None), modelled) if words else None


def _led_by(verdict: Explanation, modelled: Explanation | None) -> Explanation:
    if not modelled:
        return verdict
    summary, evidence = f"{verdict.summary} {modelled.summary}", (*verdict.evidence, *modelled.evidence)
    return replace(verdict, summary=summary, evidence=evidence, blockers=modelled.blockers)


def _scaling(events: Sequence[Event], now: float) -> Explanation:
    newest = events[0]
    return Explanation(
        cause=Cause.SCALING,
        summary=f"The autoscaler said {duration(now - (newest.time or now))} ago that it {_scaling_in_words(newest)}: "
        f"{newest.message.rstrip('.')}.",
        evidence=tuple(
            Evidence(source="autoscaler", text=str(event), pod=event.subject_name, time=event.time) for event in events
        ),
    )


def _not_looked_at(pod: Pod, modelled: Explanation | None) -> Explanation | None:
    name = pod.demand.scheduler_name
    if name == Demand().scheduler_name and modelled:  # It is there, and is about to say the same.
        return None
    summary = f"The scheduler {name} has not looked at pod {pod.name}. Check its name, and that it is running."
    return Explanation(cause=Cause.NO_SCHEDULER, summary=summary, pod=pod.name)


def _refused(words: str, pod: Pod | None) -> Explanation:
    if messages.says_no_node_matches(words):
        summary = "The scheduler says that taints, cordons or selectors rule out every node."
        return Explanation(cause=Cause.NO_MATCHING_NODE, summary=summary)
    summary = f"The scheduler says: {words.rstrip('.')}."
    if pod and messages.says_only_what_we_model(words):
        requests = pod.demand.requests
        short = sorted(set(messages.insufficient_resources(words)) & requests.keys(), key=lambda name: "/" not in name)
        amounts = " and ".join(amount_of(name, requests[name]) for name in short)
        summary = f"No node has {amounts.replace(' GPU', ' free GPU')} for it. {summary}" if short else summary
    return Explanation(cause=Cause.UNSCHEDULABLE, summary=summary)
