"""doctor's steps on RBAC."""

import shlex
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from kubectl_gputop.collect.informer_factory import BUILT_IN_OWNERS
from kubectl_gputop.discovery.kinds import KINDS
from kubectl_gputop.doctor.steps import Fix, Step
from kubectl_gputop.http.transport import Transport
from kubectl_gputop.kube.api_discovery import ApiDiscovery, Resource
from kubectl_gputop.kube.authorization import Permission, is_allowed
from kubectl_gputop.model.queues import KAI, KUEUE, VOLCANO
from kubectl_gputop.model.units import join_truncated
from kubectl_gputop.threads import gather

LIST_PODS, LIST_NODES = "list pods", "list nodes"
_QUEUE_KINDS = (
    *((KUEUE, kind) for kind in ("Workload", "LocalQueue", "ClusterQueue", "Cohort", "ResourceFlavor")),
    *((KUEUE, kind) for kind in ("Topology", "WorkloadPriorityClass")),
    *((VOLCANO, kind) for kind in ("PodGroup", "Queue")),
    *((KAI, kind) for kind in ("PodGroup", "Queue")),
)


class _Need(NamedTuple):
    step: str
    permissions: list[Permission]
    loss: str | None = None
    """What does not work without them. None if nothing works."""


def _needs(namespace: str | None, job_kinds: Sequence[Resource], queue_kinds: Sequence[Resource]) -> list[_Need]:
    exec_permissions = [Permission(verb, "pods/exec", namespace) for verb in ("get", "create")]
    return [
        _Need(LIST_PODS, [Permission("list", "pods", namespace)]),
        _Need("watch pods", [Permission("watch", "pods", namespace)], "--refresh has to poll"),
        _Need("list jobs", [Permission("list", kind.name.plural, namespace, kind.name.group) for kind in job_kinds]),
        *(
            _Need(
                f"list {kind.name.plural}",
                [Permission("list", kind.name.plural, namespace if kind.namespaced else None, kind.name.group)],
                "why and fit know less about queues",
            )
            for kind in queue_kinds
        ),
        _Need(LIST_NODES, [Permission("list", "nodes")], namespace and "node, device, fit and the node rules need it"),
        _Need("list events", [Permission("list", "events", namespace)], "why and NOTE lack some causes"),
        _Need("list quotas", [Permission("list", "resourcequotas", namespace)], "why and fit cannot check quotas"),
        _Need(
            "list limitranges", [Permission("list", "limitranges", namespace)], "fit cannot tell what pods would get"
        ),
        _Need(
            "list priorities",
            [Permission("list", "priorityclasses", None, "scheduling.k8s.io")],
            "fit cannot foresee preemption",
        ),
        _Need(
            "get pods/log",
            [Permission("get", "pods/log", namespace)],
            "why shows no progress, and cannot tell which rank failed first",
        ),
        _Need(
            "list pod metrics",
            [Permission("list", "pods", namespace, "metrics.k8s.io")],
            "CPU and host memory need cAdvisor's series",
        ),
        _Need("list namespaces", [Permission("list", "namespaces")], "their labels and owners are unknown"),
        _Need("list services", [Permission("list", "services")], "Prometheus is found only in its usual places"),
        _Need("get pods/proxy", [Permission("get", "pods/proxy")], "only --source exporter needs it"),
        _Need("exec in pods", exec_permissions, "only --source exec and why --stacks need it"),
    ]


def cluster_steps(
    transport: Transport, api_discovery: ApiDiscovery, namespace: str | None, user: str | None
) -> list[Step]:
    """Return a step for each permission that a command needs, and one that names the cluster's job kinds."""
    custom = [found for kind in KINDS if kind not in BUILT_IN_OWNERS and (found := api_discovery.find(*kind))]
    built_in = [resource for (group, _), resource in BUILT_IN_OWNERS.items() if group]
    queue_kinds = [found for kind in _QUEUE_KINDS if (found := api_discovery.find(*kind))]
    kinds = join_truncated(sorted({resource.name.kind for resource in custom}), 30)
    return [
        *_permission_steps(transport, _needs(namespace, built_in + custom, queue_kinds), user),
        Step("job kinds", True, f"{kinds}, and the built-in ones" if kinds else "only the built-in ones"),
    ]


def _permission_steps(transport: Transport, needs: Sequence[_Need], user: str | None) -> list[Step]:
    permissions = [permission for need in needs for permission in need.permissions]
    allowed = dict(zip(permissions, gather(partial(is_allowed, transport), permissions), strict=True))
    steps = []
    for need in needs:
        scope = need.permissions[0].namespace
        where = f"in namespace {scope}" if scope else "cluster-wide"
        if not (denied := [permission for permission in need.permissions if not allowed[permission]]):
            steps.append(Step(need.step, True, f"allowed {where}"))
        elif need.loss:
            steps.append(Step(need.step, None, f"not allowed {where}; {need.loss}", *grant_commands(denied, user)))
        else:
            resources = join_truncated((permission.qualified for permission in denied), 6)
            steps.append(Step(need.step, False, f"you may not list {resources} {where}", *grant_commands(denied, user)))
    return steps


def grant_commands(permissions: Sequence[Permission], user: str | None) -> Fix:
    """Return how an administrator would grant these permissions, which share a namespace."""
    first = permissions[0]
    several = len({permission.resource for permission in permissions}) > 1
    role = "gputop-" + ("jobs" if several else first.resource.replace("/", "-"))
    kind, scope = ("role", f" -n {first.namespace}") if first.namespace else ("clusterrole", "")
    verbs = ",".join(dict.fromkeys(_with_watch(permission.verb) for permission in permissions))
    resources = ",".join(dict.fromkeys(permission.qualified for permission in permissions))
    named = f" --resource-name={first.name}" if first.name else ""
    account = (user or "").removeprefix("system:serviceaccount:")
    subject = f"--serviceaccount={account}" if user and account != user else f"--user={shlex.quote(user or 'USER')}"
    return "An administrator can allow it:", (
        f"kubectl create {kind} {role}{scope} --verb={verbs} --resource={resources}{named}",
        f"kubectl create {kind}binding {role}{scope} --{kind}={role} {subject}",
    )


def _with_watch(verb: str) -> str:
    return "list,watch" if verb == "list" else verb
