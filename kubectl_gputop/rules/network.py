"""`job-slow-network`: a job that spans nodes with a fast network, and does not ask for it."""

from collections.abc import Iterator

from kubectl_gputop.model.findings import Severity
from kubectl_gputop.model.resource_names import is_fabric
from kubectl_gputop.rules.context import RuleContext
from kubectl_gputop.rules.rule import Fine, Judgement, NotApplicable, Rule
from kubectl_gputop.rules.subjects import all_workers, job_finding

# The replicas of other kinds, such as a Job or a Deployment, need not talk to each other.
_COLLECTIVE_KINDS = frozenset({"PyTorchJob", "MPIJob", "TFJob", "JAXJob", "PaddleJob", "MXJob", "TrainJob"})


def _judge(ctx: RuleContext) -> Iterator[Judgement]:
    for workers in ctx.shared(all_workers):
        job, names = workers.job, {instance.pod.node or "" for instance in workers.instances}
        if len(names) < 2 or job.kind.kind not in _COLLECTIVE_KINDS:
            yield NotApplicable(job.path, "it does not train across nodes")
        elif any(instance.pod.gpu_request.may_use_fabric for instance in workers.instances):
            yield Fine(job.path)
        elif fabrics := _common_fabrics(ctx, names):
            message = (
                f"spans {len(names)} nodes that offer {fabrics[0]}, and its pods ask for none, so its collectives "
                f"probably go over TCP. Add {fabrics[0]} to resources.limits."
            )
            note = f"does not use {fabrics[0].rpartition('/')[2]}"
            yield job_finding(SLOW_NETWORK.id, job, note, message, severity=Severity.INFO, resources=fabrics)
        else:
            yield NotApplicable(job.path, "its nodes are not known to offer a fast network")


def _common_fabrics(ctx: RuleContext, names: set[str]) -> list[str]:
    first, *others = (node.allocatable if (node := ctx.snapshot.nodes.get(name)) else {} for name in names)
    return sorted(name for name in first if is_fabric(name) and all(other.get(name) for other in (first, *others)))


SLOW_NETWORK: Rule = Rule(id="job-slow-network", judge=_judge, advisory=True)
