"""Reads the logs of a failed attempt's pods in parallel, and keeps only their clues."""

from functools import partial

from msgspec.structs import replace

from kubectl_gputop.collect.lookups import Lookups
from kubectl_gputop.failures.clues import Attempt, Participant
from kubectl_gputop.failures.logs import find_clues
from kubectl_gputop.kube.logs import LIMIT_BYTES, read_tail
from kubectl_gputop.model.warnings import ReportWarning, WarningCode
from kubectl_gputop.threads import gather

MAX_PODS = 64


def with_logs(lookups: Lookups, attempt: Attempt) -> Attempt:
    ordered = sorted(attempt.participants, key=_reading_order)
    if len(ordered) > MAX_PODS:
        message = f"only the logs of {MAX_PODS} of {len(ordered)} pods were read."
        lookups.warn(ReportWarning(WarningCode.LOGS_PARTIAL, message))
    read = gather(partial(_with_log, lookups, attempt.start), ordered[:MAX_PODS])
    return replace(attempt, participants=(*read, *ordered[MAX_PODS:]))


def _reading_order(participant: Participant) -> tuple[bool, float]:
    """The likeliest culprits come first: the pods whose status gives a cause, and then those that exited first."""
    exited_at = participant.termination.finished_at if participant.termination else float("inf")
    return not any(clue.meaning for clue in participant.clues), exited_at


def _with_log(lookups: Lookups, start: float, participant: Participant) -> Participant:
    pod, termination = participant.instance.pod, participant.termination
    if not (termination or pod.has_started):
        return participant
    container = termination.container if termination else next(iter(pod.gpu_request.containers), None)
    previous = bool(termination and termination.previous)
    tail = lookups.attempt(
        f"get pods/log in namespace {pod.namespace}",
        lambda: read_tail(lookups.client, pod.namespace, pod.name, container, previous),
    )
    if tail is None:
        return participant
    if tail.shortened:
        message = f"some logs have very long lines, and only {LIMIT_BYTES // 1024}KiB of each were read."
        lookups.warn(ReportWarning(WarningCode.LOGS_PARTIAL, message))
    # Without the end of a log, we cannot tell a fatal error from one that the program outlived.
    clues = [clue for clue in find_clues(pod.name, tail.text) if clue.time >= start] if tail.has_end else []
    # A kubelet that has lost a log answers with nothing, or with a sentence that has no timestamp.
    log_read = tail.has_end and tail.text[:1].isdigit()
    return replace(participant, clues=(*participant.clues, *clues), log_read=log_read)
