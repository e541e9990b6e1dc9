"""Puts the diagnosis of a failure into words."""

import re
from collections import Counter
from collections.abc import Iterator

from kubectl_gputop.failures.attempts import Attempt, Participant, last_attempt
from kubectl_gputop.failures.clues import Clue, Symptom
from kubectl_gputop.failures.diagnosis import Diagnosis, diagnose
from kubectl_gputop.failures.restarts import RESTARTING_ID, frequent_restarts
from kubectl_gputop.model.explanations import Cause, Evidence, Explanation, kubectl
from kubectl_gputop.model.jobs import Instance, Job
from kubectl_gputop.model.units import duration, pluralize

_MAX_EVIDENCE = 50
_MAX_ERROR_LINES = 3
_PHRASES = {
    Cause.PREEMPTED: "preempted",
    Cause.EVICTED: "evicted",
    Cause.DEADLINE: "stopped at its deadline",
    Cause.HARDWARE: "hit by a GPU hardware fault",
    Cause.HOST_OOM: "out of host memory",
    Cause.GPU_OOM: "out of GPU memory",
    Cause.SHM: "out of shared memory in /dev/shm",
    Cause.NETWORK: "hit by a fault of the network",
    Cause.PROBE: "killed for failing a liveness or startup probe",
    Cause.ERROR: "ended by an error",
}


def describe_statuses(job: Job, now: float) -> tuple[Instance | None, str]:
    """Return the instance that the statuses alone single out, if they do, and a few words on how the job failed."""
    attempt = last_attempt(job, now)
    diagnosis = diagnose(attempt) if attempt else None
    culprit = diagnosis.pod if diagnosis and not diagnosis.is_suspicion else None
    instances = [participant.instance for participant in attempt.participants] if attempt else []
    instances = [instance for instance in instances if culprit in (None, instance.pod.name)] or list(job.instances)
    failures = Counter(filter(None, (instance.pod.failure for instance in instances)))
    # The pods that only lost a peer end with an exit code, so any other reason says more.
    exit_codes = {f"exit code {ending.exit_code}" for instance in instances for ending in instance.pod.terminations}
    failure = max(failures, key=lambda failure: (failure not in exit_codes, failures[failure]), default=None)
    only = instances[0] if failure and len(instances) == 1 else None
    where = only.pod.name if only else f"{failures[failure or '']} of {len(instances)} pods"
    parts = [failure and f"{failure} in {where}", job.reason]
    return only, "; ".join(part.rstrip(".") for part in (parts[::-1] if failure in exit_codes else parts) if part)


def describe(job: Job, attempt: Attempt, diagnosis: Diagnosis, now: float, preemptor: str | None) -> Explanation:
    """Return the answer of `why`."""
    culprit = next((participant for participant in attempt.participants if participant.name == diagnosis.pod), None)
    # A launcher without GPUs relays what ranks on other nodes print.
    is_launcher = culprit and job.uses_gpus and not culprit.instance.requested
    node = culprit.instance.pod.node if culprit and not is_launcher else None
    rank = culprit.instance.rank if culprit else None
    numbers = [f"rank {rank}"] if rank is not None else []
    numbers += [f"process rank {diagnosis.process_rank}"] if diagnosis.process_rank is not None else []
    subject = f"{diagnosis.pod}" + (f" ({', '.join(numbers)})" if numbers else "") + (f" on {node}" if node else "")
    sentences = (
        _state(job, attempt, now),
        _finding(job, attempt, diagnosis, subject),
        preemptor and f"That made room for {preemptor}.",
        _unread_logs(attempt, diagnosis),
    )
    is_only_restarting = diagnosis.cause is Cause.UNKNOWN and frequent_restarts(job, now)
    return Explanation(
        cause=RESTARTING_ID if is_only_restarting else diagnosis.cause,
        summary=" ".join(filter(None, sentences)),
        pod=diagnosis.pod,
        node=node,
        rank=rank,
        victims=diagnosis.victims,
        evidence=_evidence(attempt, diagnosis),
        next_steps=tuple(_next_steps(job, attempt, diagnosis, culprit)),
    )


def _state(job: Job, attempt: Attempt, now: float) -> str:
    if job.finished:
        return f"Failed {duration(now - job.finished_at)} ago." if job.finished_at else "Failed."
    counts = [instance.pod.restarts for instance in job.instances]
    restarts = max([job.replacements.count if job.replacements else 0, *counts])
    state = f"Restarting ({pluralize(restarts, 'restart')})" if restarts else str(job.status)
    return f"{state}, with a failure {duration(now - attempt.end)} ago."


def _finding(job: Job, attempt: Attempt, diagnosis: Diagnosis, subject: str) -> str:
    if not (clue := diagnosis.clue):
        if attempt.participants:
            return "No status, Event or log says why, or which pod failed first."
        return f"{'The pods that failed' if job.instances else 'Its pods'} are gone, and their logs with them."
    if isinstance(clue.meaning, Symptom):
        return _from_symptom(diagnosis, clue, subject)
    if diagnosis.is_suspicion:
        return f"Suspect {subject}, which exited well before the others."
    phrase = ("" if clue.is_certain else "probably ") + _PHRASES[diagnosis.cause]
    if diagnosis.alike:
        return f"{diagnosis.alike} of {len(attempt.participants)} pods failed alike, {phrase}, so no node is to blame."
    return f"First to fail: {subject}, {phrase}." if diagnosis.pod else f"It was {phrase}."


def _from_symptom(diagnosis: Diagnosis, symptom: Clue, subject: str) -> str:
    if diagnosis.cause is Cause.NETWORK:
        return f"The network between its pods failed, and {symptom.pod} was the first to report it."
    if diagnosis.cause is Cause.ERROR:
        return f"No log shows a cause. The earliest symptom is in {symptom.pod}, which lost contact with a peer."
    if diagnosis.pod:
        return f"A collective operation timed out. Suspect {subject}, which alone did not report waiting."
    return "A collective operation timed out, and the logs do not single out the rank that held it up."


def _unread_logs(attempt: Attempt, diagnosis: Diagnosis) -> str | None:
    unread = sum(not participant.log_read for participant in attempt.participants)
    if not unread or diagnosis.cause in (Cause.PREEMPTED, Cause.EVICTED, Cause.DEADLINE):
        return None
    if len(attempt.participants) == 1:
        participant = attempt.participants[0]
        has_run = participant.termination or participant.instance.pod.has_started
        return (
            f"Its log was not read, since {attempt.why_no_logs}." if has_run else "It never started, so it has no log."
        )
    logs = f"The logs of {unread} of {len(attempt.participants)} pods"
    return f"{logs} were not read, since {attempt.why_no_logs}. They may show an earlier failure."


def _evidence(attempt: Attempt, diagnosis: Diagnosis) -> tuple[Evidence, ...]:
    """Return the deciding clue and its pod's other errors, then the first of each kind from each pod, exits last."""
    clues = [*attempt.clues, *(clue for participant in attempt.participants for clue in participant.clues)]
    clues.sort(key=lambda clue: (clue.meaning is None, clue.time))
    logged = [clue for clue in clues if clue.source == "log"]
    if any(clue.meaning is not Symptom.TEARDOWN for clue in logged):
        clues = [clue for clue in clues if clue.meaning is not Symptom.TEARDOWN]
    leading = [diagnosis.clue] if diagnosis.clue else []
    errors = (clue for clue in logged if leading and clue.pod == leading[0].pod and isinstance(clue.meaning, Cause))
    # Ranks repeat each other's lines, with other numbers in them.
    distinct: dict[str, Clue] = {}
    for clue in (*leading, *errors):
        distinct.setdefault(re.sub(r"\d+", "", clue.text), clue)
    shown = list(distinct.values())[:_MAX_ERROR_LINES]
    kinds = set(map(_kind_of, shown))
    for clue in clues:
        if _kind_of(clue) not in kinds:
            kinds.add(_kind_of(clue))
            shown.append(clue)
    return tuple(clue.as_evidence() for clue in shown[:_MAX_EVIDENCE])


def _kind_of(clue: Clue) -> object:
    return clue.pod, clue.source, clue.meaning or clue.text


def _next_steps(job: Job, attempt: Attempt, diagnosis: Diagnosis, culprit: Participant | None) -> Iterator[str]:
    if culprit and culprit.instance.pod.node and diagnosis.cause in (Cause.HARDWARE, Cause.EVICTED):
        yield kubectl("describe", "node", culprit.instance.pod.node)
    example = culprit or next((participant for participant in attempt.participants if participant.termination), None)
    if example is None:
        yield kubectl("describe", "-n", job.namespace, job.full_name)
        return
    command = ["logs", "-n", job.namespace, example.name]
    if termination := example.termination:
        command += ["-c", termination.container, *(["--previous"] if termination.previous else [])]
    yield kubectl(*command, "--tail", "100")
