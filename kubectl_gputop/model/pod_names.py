"""How controllers name a job's pods. Once a pod is deleted, its name may be all that ties it to its job."""

import re
from typing import NamedTuple

from kubectl_gputop.model.pods import RANDOM_LETTER, RANDOM_SUFFIX

# Controllers shorten a long name to make room for the suffixes of its pods.
_PREFIX_LENGTH = 20
_ROLE = "(?:master|worker|chief|ps|evaluator|launcher|server|scheduler|head|driver|exec|node)"
# What controllers add to a job's name, with the kind of job if that tells it. The most telling comes first.
_SUFFIXES = (
    (rf"-{_ROLE}-\d+-\d+-{RANDOM_SUFFIX}", "JobSet"),
    (rf"-raycluster-{RANDOM_SUFFIX}-.+", "RayJob"),
    (rf"-{RANDOM_SUFFIX}-(?:head|.+-worker)-{RANDOM_SUFFIX}", "RayJob"),
    (rf"-{_ROLE}(?:-?\d+|-{RANDOM_SUFFIX})?", None),
    (rf"-(?!\d{{8}}-){RANDOM_LETTER}{{8,10}}-{RANDOM_SUFFIX}", "Deployment"),
    (rf"(?:-\d{{1,4}})?-{RANDOM_SUFFIX}", None),
    (r"-\d{1,3}", None),
)
# These fit too many names to guess a job from, but they can confirm one.
_LOOSE_SUFFIX = rf"(?:-{_ROLE})?(?:-\d{{1,6}}){{0,2}}(?:-{RANDOM_SUFFIX})?"
_TEMPLATE_HASH = rf"-{RANDOM_LETTER}{{5,10}}"


class JobName(NamedTuple):
    """A job that a pod's name points to. The kind is None if the name does not tell it."""

    name: str
    kind: str | None


def guess_jobs(pod_name: str) -> list[JobName]:
    """Return the jobs that a pod of this name may belong to, the likeliest first."""
    matches = ((re.fullmatch(f"(.+?){suffix}", pod_name), kind) for suffix, kind in _SUFFIXES)
    return [JobName(match[1], kind) for match, kind in matches if match]


def possible_job_names(pod_name: str) -> list[str]:
    """Return the names to look for among the jobs that exist. A job's own name may end in an index or a role."""
    plain = re.fullmatch(f"(.+)-{RANDOM_SUFFIX}", pod_name)
    return [*(plain.groups() if plain else ()), *(guess.name for guess in guess_jobs(pod_name)), pod_name]


def is_named_after(pod_name: str, job_name: str) -> bool:
    """Tell whether a controller could have given this name to a pod of the job."""
    if not pod_name.startswith(f"{job_name}-"):
        return False
    suffixes = (_LOOSE_SUFFIX, f"{_TEMPLATE_HASH}-{RANDOM_SUFFIX}", *(suffix for suffix, _ in _SUFFIXES))
    return any(re.fullmatch(suffix, pod_name.removeprefix(job_name)) for suffix in suffixes)


def pod_prefix(job_name: str) -> str:
    """Return what the names of a job's pods begin with, even where its controller shortens the job's name."""
    return job_name[:_PREFIX_LENGTH]


def deployment_name(replica_set_name: str) -> str | None:
    """Return the name of a ReplicaSet's Deployment, or None if no Deployment would have named it so."""
    match = re.fullmatch(f"(.+){_TEMPLATE_HASH}", replica_set_name)
    return match[1] if match else None


def job_set_name(batch_job_name: str) -> str:
    """Return the name that a batch Job's JobSet would have."""
    return re.sub(r"-[a-z0-9]+-\d+$", "", batch_job_name)
