"""doctor's steps on RBAC."""

import shlex
from collections.abc import Sequence

from kubectl_gputop.http.transport import Transport
from kubectl_gputop.kube.api_discovery import Resource
from kubectl_gputop.kube.authorization import Permission, is_allowed
from kubectl_gputop.model.reports import Step
from kubectl_gputop.model.units import join_truncated
from kubectl_gputop.threads import gather


def grant(permissions: Sequence[Permission], user: str | None) -> str:
    """The commands with which an administrator would give these, which share a namespace."""
    first = permissions[0]
    role = "gputop-" + ("jobs" if len({one.resource for one in permissions}) > 1 else first.resource.replace("/", "-"))
    kind, place = ("role", f" -n {first.namespace}") if first.namespace else ("clusterrole", "")
    verbs = ",".join(dict.fromkeys(v for one in permissions for v in (one.verb, "watch")[: 1 + (one.verb == "list")]))
    resources = ",".join(dict.fromkeys(one.qualified for one in permissions))
    named = f" --resource-name={first.name}" if first.name else ""
    account = (user or "").removeprefix("system:serviceaccount:")
    subject = f"--serviceaccount={account}" if user and account != user else f"--user={shlex.quote(user or 'USER')}"
    return (
        "An administrator can allow it:\n"
        f"kubectl create {kind} {role}{place} --verb={verbs} --resource={resources}{named}\n"
        f"kubectl create {kind}binding {role}{place} --{kind}={role} {subject}"
    )


def permission_steps(
    transport: Transport, namespace: str | None, kinds: Sequence[Resource], user: str | None
) -> list[Step]:
    jobs = [Permission("list", kind.name.plural, namespace, kind.name.group) for kind in kinds]
    # The step, what it takes, and what is lost without it if the rest can do without.
    wanted: list[tuple[str, list[Permission], str | None]] = [
        ("list pods", [Permission("list", "pods", namespace)], None),
        ("watch pods", [Permission("watch", "pods", namespace)], "--refresh has to poll"),
        ("list jobs", jobs, None),
        ("list nodes", [Permission("list", "nodes")], "node, device and the node rules need it" if namespace else None),
        ("list services", [Permission("list", "services")], "Prometheus is found only in its usual places"),
        ("get pods/proxy", [Permission("get", "pods/proxy")], "only --source exporter needs it"),
        (
            "exec in pods",
            [Permission(verb, "pods/exec", namespace) for verb in ("get", "create")],
            "only --source exec needs it",
        ),
    ]
    every = [permission for _, permissions, _ in wanted for permission in permissions]
    allowed = dict(zip(every, gather(lambda one: is_allowed(transport, one), every), strict=True))
    steps = []
    for name, permissions, loss in wanted:
        where = f"in namespace {permissions[0].namespace}" if permissions[0].namespace else "cluster-wide"
        if not (denied := [one for one in permissions if not allowed[one]]):
            steps.append(Step(name, True, f"allowed {where}"))
        elif loss:
            steps.append(Step(name, True, f"not allowed {where}; {loss}", grant(denied, user)))
        else:
            resources = join_truncated((one.qualified for one in denied), 6)
            steps.append(Step(name, False, f"you may not list {resources} {where}", grant(denied, user)))
    return steps
