"""Reads the objects of admission, Volcano and KAI."""

from kubectl_gputop.discovery.api_types import ApiStruct, ObjectMeta, Unstructured, dig
from kubectl_gputop.discovery.resources import parse_amounts
from kubectl_gputop.model import queues
from kubectl_gputop.model.amounts import Amounts
from kubectl_gputop.model.selectors import Requirement

# KAI counts CPU in millicores and memory in megabytes.
_KAI_UNITS = {"gpu": 1, "cpu": 0.001, "memory": 10**6}


class PriorityClassObject(ApiStruct, frozen=True):
    metadata: ObjectMeta
    value: int = 0
    global_default: bool = False
    preemption_policy: str = ""


def read_priority_class(priority: PriorityClassObject) -> queues.PriorityClass:
    return queues.PriorityClass(
        name=priority.metadata.name,
        uid=priority.metadata.uid,
        value=priority.value,
        is_default=priority.global_default,
        preempts=priority.preemption_policy != "Never",
    )


def read_limit_range(limit_range: Unstructured) -> list[queues.LimitRange]:
    return [
        queues.LimitRange(
            name=limit_range.metadata.name,
            is_for_pod=entry["type"] == "Pod",
            default_limits=parse_amounts(entry.get("default")),
            default_requests=parse_amounts(entry.get("defaultRequest")),
            minimum=parse_amounts(entry.get("min")),
            maximum=parse_amounts(entry.get("max")),
            max_ratio=parse_amounts(entry.get("maxLimitRequestRatio")),
        )
        for entry in limit_range.spec.get("limits") or ()
        if entry["type"] in ("Pod", "Container")
    ]


def read_resource_quota(quota: Unstructured) -> queues.ResourceQuota:
    expressions = dig(quota.spec, "scopeSelector", "matchExpressions", default=())
    return queues.ResourceQuota(
        name=quota.metadata.name,
        hard=parse_amounts(dig(quota.status, "hard") or quota.spec.get("hard")),
        used=parse_amounts(dig(quota.status, "used")),
        scopes=(
            *(Requirement(name, "Exists") for name in quota.spec.get("scopes") or ()),
            *(
                Requirement(term["scopeName"], term["operator"], tuple(term.get("values") or ()))
                for term in expressions
            ),
        ),
    )


def read_kai_queue(queue: Unstructured) -> queues.KaiQueue:
    def bounds(key: str) -> Amounts:
        given = {name: dig(queue.spec, "resources", name, key, default=-1) for name in _KAI_UNITS}
        return {name: amount * _KAI_UNITS[name] for name, amount in given.items() if amount >= 0}

    allocated = parse_amounts(dig(queue.status, "allocated"))
    return queues.KaiQueue(
        name=queue.metadata.name,
        parent=queue.spec.get("parentQueue"),
        quota=bounds("quota"),
        limit=bounds("limit"),
        allocated=allocated | {"gpu": sum(amount for name, amount in allocated.items() if name.endswith("gpu"))},
    )


def read_volcano_queue(queue: Unstructured) -> queues.VolcanoQueue:
    return queues.VolcanoQueue(
        name=queue.metadata.name,
        parent=queue.spec.get("parent"),
        state=dig(queue.status, "state", default="Open"),
        has_node_affinity=bool(queue.spec.get("affinity")),
        guarantee=parse_amounts(dig(queue.spec, "guarantee", "resource")),
        capability=parse_amounts(queue.spec.get("capability")),
        deserved=parse_amounts(queue.spec.get("deserved")),
        allocated=parse_amounts(dig(queue.status, "allocated")),
    )


def read_pod_group(api_group: str, group: Unstructured) -> queues.PodGroup:
    of_volcano = [
        condition
        for condition in dig(group.status, "conditions", default=())
        if (condition.get("type"), condition.get("status")) == ("Unschedulable", "True") and "message" in condition
    ]
    conditions = dig(group.status, "schedulingConditions", default=())
    of_kai = [reason for condition in conditions for reason in condition.get("reasons") or ()]
    return queues.PodGroup(
        api_group=api_group,
        uid=group.metadata.uid,
        name=group.metadata.name,
        owner_uids=tuple(owner.uid for owner in group.metadata.owner_references),
        queue=group.spec.get("queue"),
        phase=dig(group.status, "phase", default="Pending"),
        refusals=tuple((str(entry.get("reason")), str(entry.get("message") or "")) for entry in of_volcano + of_kai),
    )
