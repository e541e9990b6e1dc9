"""Puts the diagnosis of a failure into words."""

import shlex
from collections.abc import Iterator, Sequence

from kubectl_gputop.failures.attempts import Attempt
from kubectl_gputop.failures.diagnosis import Diagnosis
from kubectl_gputop.model.explanations import Cause, Evidence, Explanation
from kubectl_gputop.model.failures import Clue, Participant, Symptom
from kubectl_gputop.model.jobs import Job
from kubectl_gputop.model.units import duration, pluralize

_MAX_EVIDENCE = 50
_PHRASES = {
    Cause.PREEMPTED: "preempted",
    Cause.EVICTED: "evicted",
    Cause.DEADLINE: "stopped at its deadline",
    Cause.HARDWARE: "hit by a GPU hardware fault",
    Cause.HOST_OOM: "out of host memory",
    Cause.GPU_OOM: "out of GPU memory",
    Cause.SHM: "out of shared memory in /dev/shm",
    Cause.ERROR: "ended by an error",
}


def describe(job: Job, attempt: Attempt, job_clues: Sequence[Clue], diagnosis: Diagnosis, now: float) -> Explanation:
    culprit = next((participant for participant in attempt.participants if participant.name == diagnosis.pod), None)
    # A launcher without GPUs relays what ranks on other nodes print.
    is_launcher = culprit and job.uses_gpus and not culprit.instance.requested
    node = culprit.instance.pod.node if culprit and not is_launcher else None
    rank = culprit.instance.rank if culprit else None
    numbers = [f"rank {rank}"] if rank is not None else []
    numbers += [f"process rank {diagnosis.process_rank}"] if diagnosis.process_rank is not None else []
    subject = f"{diagnosis.pod}" + (f" ({', '.join(numbers)})" if numbers else "") + (f" on {node}" if node else "")
    sentences = (_state(job, attempt, now), _finding(attempt, diagnosis, subject), _doubt(attempt, diagnosis))
    return Explanation(
        cause=diagnosis.cause,
        summary=" ".join(filter(None, sentences)),
        pod=diagnosis.pod,
        node=node,
        rank=rank,
        victims=diagnosis.victims,
        evidence=_evidence(attempt, job_clues, diagnosis),
        next_steps=tuple(map(shlex.join, _next_steps(job, attempt, diagnosis, culprit))),
    )


def _state(job: Job, attempt: Attempt, now: float) -> str:
    if job.finished:
        return f"Failed {duration(now - job.finished_at)} ago." if job.finished_at else "Failed."
    restarts = max((instance.pod.restarts for instance in job.instances), default=0)
    state = f"Restarting ({pluralize(restarts, 'restart')})" if restarts else str(job.status)
    return f"{state}, with a failure {duration(now - attempt.end)} ago."


def _finding(attempt: Attempt, diagnosis: Diagnosis, subject: str) -> str:
    if diagnosis.cause is Cause.UNKNOWN:
        if not attempt.participants:
            return "Its pods are gone, and their logs with them."
        return "Nothing that could be read tells why, or which pod failed first."
    if diagnosis.cause is Cause.COLLECTIVE_TIMEOUT:
        if diagnosis.pod:
            return f"A collective operation timed out. Suspect {subject}, which alone did not report waiting."
        return "A collective operation timed out, and the logs do not single out the rank that held it up."
    phrase = _PHRASES[diagnosis.cause]
    if diagnosis.alike:
        return f"{diagnosis.alike} of {len(attempt.participants)} pods failed alike, {phrase}, so no node is to blame."
    return f"First to fail: {subject}, {phrase}." if diagnosis.pod else f"It was {phrase}."


def _doubt(attempt: Attempt, diagnosis: Diagnosis) -> str | None:
    unread = sum(not participant.log_read for participant in attempt.participants)
    if not unread or diagnosis.cause in (Cause.PREEMPTED, Cause.EVICTED, Cause.DEADLINE):
        return None
    if len(attempt.participants) == 1:
        return "Its log was not read."
    return f"The logs of {unread} of {len(attempt.participants)} pods were not read, and may show an earlier failure."


def _evidence(attempt: Attempt, job_clues: Sequence[Clue], diagnosis: Diagnosis) -> tuple[Evidence, ...]:
    """The deciding clue, and then the first of each kind from each pod, with the exits last."""
    others = [*job_clues, *(clue for participant in attempt.participants for clue in participant.clues)]
    others.sort(key=lambda clue: (clue.meaning is None, clue.time))
    shown: dict[object, Evidence] = {}
    for clue in filter(None, (diagnosis.clue, *others)):
        if clue.meaning is not Symptom.TEARDOWN:
            evidence = Evidence(source=clue.source, text=clue.text, pod=clue.pod, time=clue.time)
            shown.setdefault((clue.pod, clue.source, clue.meaning or clue.text), evidence)
    return tuple(shown.values())[:_MAX_EVIDENCE]


def _next_steps(job: Job, attempt: Attempt, diagnosis: Diagnosis, culprit: Participant | None) -> Iterator[list[str]]:
    if culprit and culprit.instance.pod.node and diagnosis.cause in (Cause.HARDWARE, Cause.EVICTED):
        yield ["kubectl", "describe", "node", culprit.instance.pod.node]
    example = culprit or next((participant for participant in attempt.participants if participant.termination), None)
    if example is None:
        yield ["kubectl", "describe", "-n", job.namespace, job.full_name]
        return
    command = ["kubectl", "logs", "-n", job.namespace, example.name]
    if termination := example.termination:
        command += ["-c", termination.container, *(["--previous"] if termination.previous else [])]
    yield [*command, "--tail", "100"]
