"""The completions that come from the kubeconfig or the cluster."""

from kubectl_gputop.analysis.selection import Selection
from kubectl_gputop.analysis.snapshot import SnapshotRequest
from kubectl_gputop.cli.options import ClusterOptions, split_target
from kubectl_gputop.cli.session import Session
from kubectl_gputop.discovery.api_types import PartialObjectMetadata
from kubectl_gputop.discovery.kinds import KINDS
from kubectl_gputop.kube.api_discovery import NAMESPACES, NODES
from kubectl_gputop.kube.kubeconfig import load_kubeconfig
from kubectl_gputop.kube.login import terminal_taken
from kubectl_gputop.model.jobs import Job

_RESOURCES = {"namespace": NAMESPACES, "node": NODES, "nodes": NODES}


class CompletionOptions(ClusterOptions, frozen=True, kw_only=True):
    """What completion needs of any command's flags."""

    target: str | None = None


def names_in_cluster(options: CompletionOptions, wanted: str, partial: str) -> list[str]:
    terminal_taken.set()  # A login must not prompt in the middle of the user's line.
    if wanted in ("context", "cluster", "user"):
        return load_kubeconfig(options.kubeconfig).names(wanted)
    if wanted == "kind":
        return ["pod", *(adapter.name.kind.lower() for adapter in KINDS.values())]
    if resource := _RESOURCES.get(wanted):
        client = Session(options).client
        return client.list(resource, None, PartialObjectMetadata, lambda item: item.metadata.name, True).items
    job_name = split_target(options.target)[1]
    if wanted in ("job", "check", "why", "wait", "target") and not job_name:
        kind, slash, _ = partial.rpartition("/")
        return [f"{kind}{slash}{job.name}" for job in _jobs(options) if not kind or job.kind.matches(kind)]
    if wanted == "instance":
        return [instance.pod.name for job in _jobs(options) if job.name == job_name for instance in job.instances]
    return []


def _jobs(options: CompletionOptions) -> list[Job]:
    session = Session(options)
    with session.collector(SnapshotRequest(selection=Selection(namespace=session.namespace), needs=None)) as collector:
        return [job for job in collector.snapshot().jobs if job.uses_gpus or job.training]
