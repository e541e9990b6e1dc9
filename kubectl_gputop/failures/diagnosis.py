"""Decides from the clues of all pods what failed first."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from kubectl_gputop.failures.attempts import Attempt, Participant
from kubectl_gputop.failures.clues import DISRUPTIONS, Clue, Symptom
from kubectl_gputop.model.explanations import Cause
from kubectl_gputop.model.units import MINUTE

CLOCK_SKEW_SECONDS = 5
# torchrun gives its other processes 30 seconds to end before it reports a death and exits.
_SHUTDOWN_SECONDS = 45
# An XID is dated by the scrape that first shows it.
_SCRAPE_SECONDS = 90
_XID_EFFECT_SECONDS = 5 * MINUTE
_NEARLY_ALL = 0.8
# Peers that notice a death exit within seconds, in any order. One that is this far ahead was not merely quicker.
_EARLY_EXIT_SECONDS = 2 * MINUTE
_WAITING = (Symptom.TIMEOUT, Symptom.PEER_LOST, Symptom.FABRIC)


class Diagnosis(Struct, frozen=True, kw_only=True):
    """The cause of a failure, and the pod in which it began if one stands out."""

    cause: Cause
    clue: Clue | None = None
    pod: str | None = None
    process_rank: int | None = None
    victims: tuple[str, ...] = ()
    alike: int = 0
    """How many pods failed in the same way, if nearly all did."""
    is_suspicion: bool = False
    """Nothing shows that `pod` failed first, except that it exited long before the others."""


def diagnose(attempt: Attempt) -> Diagnosis:
    """Return the cause of the attempt's failure. It works with whatever clues have been gathered, even without logs."""
    participants = attempt.participants
    pod_clues = (clue for participant in participants for clue in _first_in_each_process(participant.clues))
    clues = sorted([*attempt.clues, *pod_clues], key=lambda clue: clue.time)
    if deadline := next((clue for clue in clues if clue.meaning is Cause.DEADLINE), None):
        return Diagnosis(cause=Cause.DEADLINE, clue=deadline)
    if causes := _without_survived(participants, list(_timely_causes(clues)), clues):
        return _from_causes(participants, causes, clues)
    stall = next((clue for clue in clues if clue.meaning in (Symptom.TIMEOUT, Symptom.FABRIC)), None)
    if stall and stall.meaning is Symptom.TIMEOUT:
        return _from_timeouts(participants, stall, clues)
    if stall and not _has_silent_exit(participants, clues, stall.time):
        return Diagnosis(cause=Cause.NETWORK, clue=stall)
    return _from_exits(participants, clues) or _from_symptoms(participants, clues)


def _first_in_each_process(clues: Iterable[Clue]) -> Iterator[Clue]:
    """Drop the errors of a process that had already lost its peers, such as the abort that follows a timeout."""
    symptoms: list[Clue] = []
    for clue in sorted(clues, key=lambda clue: clue.time):
        earlier = {symptom.meaning for symptom in symptoms if clue.process_rank in (None, symptom.process_rank)}
        if clue.meaning in _WAITING and clue.meaning not in earlier:
            symptoms.append(clue)
        # An operation that timed out leaves garbage in its buffers, which can then cause an error of any kind.
        is_garbage = Symptom.TIMEOUT in earlier and clue.source == "log" and clue.meaning is not Cause.HARDWARE
        is_vague = clue.meaning is Cause.ERROR or not clue.is_certain
        if not (isinstance(clue.meaning, Cause) and earlier and (is_vague or is_garbage)):
            yield clue


def _without_survived(participants: Sequence[Participant], causes: list[Clue], clues: Sequence[Clue]) -> list[Clue]:
    """Drop the plain errors of processes that lived on to miss a peer, if some other error can explain that."""
    waiting: dict[str | None, list[Clue]] = defaultdict(list)
    for clue in clues:
        if clue.meaning in _WAITING:
            waiting[clue.pod].append(clue)
    with_one_process = {participant.name for participant in participants if participant.instance.requested.gpus == 1}
    with_specific_cause = {clue.pod for clue in causes if clue.meaning is not Cause.ERROR}

    def was_survived(error: Clue) -> bool:
        ranks = {symptom.process_rank for symptom in waiting[error.pod] if symptom.time >= error.time}
        if error.meaning is not Cause.ERROR or not ranks:
            return False
        if error.process_rank is not None and None not in ranks:
            return error.process_rank in ranks
        # It may have been another process of the pod that missed its peer.
        missed_at = min(symptom.time for symptom in waiting[error.pod] if symptom.time >= error.time)
        is_later = missed_at > error.time + CLOCK_SKEW_SECONDS
        peer_failed = any(clue.pod != error.pod and not waiting[clue.pod] and clue.time <= missed_at for clue in causes)
        return error.pod in with_one_process or bool(with_specific_cause - {error.pod}) or (is_later and peer_failed)

    return [clue for clue in causes if not was_survived(clue)] or causes


def _timely_causes(clues: Sequence[Clue]) -> Iterator[Clue]:
    """Yield the causes that came early enough to explain the rest, with those from outside the program first."""
    errors = [clue for clue in clues if _is_error(clue)]
    exits = [clue for clue in clues if clue.source == "status" and clue.meaning is None]
    first = next(iter(errors or exits), None)
    yield from (clue for clue in clues if _is_outside_cause(clue, first))
    waiting = next((clue for clue in errors if clue.meaning in _WAITING), None)
    grace = CLOCK_SKEW_SECONDS if waiting and waiting.meaning is Symptom.TIMEOUT else _SHUTDOWN_SECONDS
    for clue in errors:
        if isinstance(clue.meaning, Cause) and (waiting is None or clue.time <= waiting.time + grace):
            yield clue


def _is_error(clue: Clue) -> bool:
    """Tell whether a clue shows the program itself failing, or waiting for a peer."""
    is_failure = isinstance(clue.meaning, Cause) and clue.meaning not in DISRUPTIONS and clue.source != "xid"
    return is_failure or clue.meaning in _WAITING


def _is_outside_cause(clue: Clue, first_error: Clue | None) -> bool:
    """Tell whether a clue is a disruption or a fatal XID that came in time to have caused the first error."""
    if first_error is None:
        return clue.meaning in DISRUPTIONS
    if clue.meaning in DISRUPTIONS:
        # A kubelet writes the condition after it has stopped the pod, by when the peers have noticed.
        grace = _SHUTDOWN_SECONDS if first_error.meaning is Symptom.PEER_LOST else CLOCK_SKEW_SECONDS
        return clue.time <= first_error.time + grace
    earliest = first_error.time - first_error.waited_seconds - _XID_EFFECT_SECONDS
    return clue.source == "xid" and bool(clue.meaning) and earliest <= clue.time <= first_error.time + _SCRAPE_SECONDS


def _from_causes(participants: Sequence[Participant], causes: Sequence[Clue], clues: Sequence[Clue]) -> Diagnosis:
    first = _most_telling(causes, causes[0].pod)
    cause = first.meaning if isinstance(first.meaning, Cause) else Cause.ERROR
    by_pod = {pod: _most_telling(causes, pod) for pod in {clue.pod for clue in causes if clue.pod}}
    alike = sum(_signature(clue) == _signature(first) for clue in by_pod.values())
    read = {participant.name for participant in participants if participant.log_read}
    if alike > 1 and alike >= _NEARLY_ALL * len(read | by_pod.keys() if read else participants):
        return Diagnosis(cause=cause, clue=first, alike=alike)
    ranks = (clue.process_rank for clue in causes if clue.pod == first.pod and clue.process_rank is not None)
    victims = tuple(pod for pod in _victims(clues, first.pod) if pod not in by_pod)
    process_rank = next(ranks, None) if first.process_rank is None and cause not in DISRUPTIONS else first.process_rank
    return Diagnosis(cause=cause, clue=first, pod=first.pod, process_rank=process_rank, victims=victims)


def _most_telling(causes: Sequence[Clue], pod: str | None) -> Clue:
    """Return a pod's first cause, or a specific one just after it: SIGKILL may be how an OOM kill first shows."""
    pod_causes = [clue for clue in causes if clue.pod == pod]
    soon = (clue for clue in pod_causes if clue.time <= pod_causes[0].time + _SHUTDOWN_SECONDS)
    specific = (clue for clue in soon if clue.is_certain and clue.meaning not in (Cause.ERROR, Cause.PROBE))
    return next(specific, pod_causes[0]) if pod_causes[0].meaning is not Cause.PROBE else pod_causes[0]


def _signature(clue: Clue) -> tuple[object, str]:
    """Return what two clues must share to be alike. For plain errors, that is the type of the exception."""
    return clue.meaning, clue.text.partition(":")[0] if clue.meaning is Cause.ERROR else ""


def _victims(clues: Iterable[Clue], culprit: str | None) -> tuple[str, ...]:
    pods = (clue.pod for clue in clues if isinstance(clue.meaning, Symptom))
    return tuple(dict.fromkeys(pod for pod in pods if pod and pod != culprit))


def _from_timeouts(participants: Sequence[Participant], timeout: Clue, clues: Sequence[Clue]) -> Diagnosis:
    """Suspect the only pod, or else the only process, that did not wait for the others."""
    waiting = [clue for clue in clues if clue.meaning in _WAITING]
    waiting_ranks = {clue.process_rank for clue in waiting}
    suspects: list[tuple[Participant, int | None]] = [(pod, None) for pod in _not_waiting(participants, clues)]
    if not suspects and None not in waiting_ranks:
        suspects = [
            (participant, rank)
            for participant in participants
            if (ranks := participant.instance.process_ranks)
            for rank in range(ranks[0], ranks[1] + 1)
            if rank not in waiting_ranks
        ]
    if len(suspects) != 1 or not suspects[0][0].log_read:
        return Diagnosis(cause=Cause.COLLECTIVE_TIMEOUT, clue=timeout)
    suspect, process_rank = suspects[0]
    return Diagnosis(
        cause=Cause.COLLECTIVE_TIMEOUT,
        clue=timeout,
        pod=suspect.name,
        process_rank=process_rank,
        victims=_victims(clues, suspect.name),
    )


def _not_waiting(participants: Sequence[Participant], clues: Sequence[Clue]) -> list[Participant]:
    waiting = {clue.pod for clue in clues if clue.meaning in _WAITING}
    return [participant for participant in participants if participant.name not in waiting]


def _has_silent_exit(participants: Sequence[Participant], clues: Sequence[Clue], before: float) -> bool:
    """Tell whether a pod that missed no peer had exited by some time."""
    return any(_exit_time(participant) <= before for participant in _not_waiting(participants, clues))


def _exit_time(participant: Participant) -> float:
    return participant.termination.finished_at if participant.termination else math.inf


def _from_exits(participants: Sequence[Participant], clues: Sequence[Clue]) -> Diagnosis | None:
    """Name a pod only if no other can be to blame or it was far ahead, since the first to exit is often a victim."""
    suspects = sorted(_not_waiting(participants, clues), key=_exit_time)
    if all(participant.log_read for participant in participants):
        suspects = [participant for participant in suspects if participant.termination]
    if not (suspects and suspects[0].termination):
        return None
    first, *others = suspects
    if others and _exit_time(others[0]) - _exit_time(first) < _EARLY_EXIT_SECONDS:
        return None
    exit_clue = next(clue for clue in reversed(first.clues) if clue.source == "status")
    victims = _victims(clues, first.name)
    return Diagnosis(cause=Cause.ERROR, clue=exit_clue, pod=first.name, victims=victims, is_suspicion=bool(others))


def _from_symptoms(participants: Sequence[Participant], clues: Sequence[Clue]) -> Diagnosis:
    """Give the earliest symptom. The pod that has it is a victim, unless there is no other."""
    if not (symptom := next((clue for clue in clues if clue.meaning in _WAITING), None)):
        return Diagnosis(cause=Cause.UNKNOWN)
    return Diagnosis(cause=Cause.ERROR, clue=symptom, pod=symptom.pod if len(participants) == 1 else None)
