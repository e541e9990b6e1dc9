"""Reads what a Node's conditions and labels say about its health."""

import re
from collections.abc import Iterable, Iterator, Mapping

from kubectl_gputop.discovery.api_types import Condition, seconds
from kubectl_gputop.model.demands import Taint
from kubectl_gputop.model.masking import first_line
from kubectl_gputop.model.node_health import HealthReport, condition_health, label_reports
from kubectl_gputop.model.xid_catalog import XidClass, look_up, xid_name

_DETAIL_CHARACTERS = 200


def read_health(
    conditions: Iterable[Condition], labels: Mapping[str, str], taints: Iterable[Taint]
) -> Iterator[HealthReport]:
    for condition in conditions:
        health = condition_health(condition.type, condition.status, condition.reason)
        if health and (detail := _detail(condition)) is not None:
            yield HealthReport(
                health, f"{condition.type} is {condition.status}", detail, seconds(condition.last_transition_time)
            )
    yield from sorted(label_reports(labels, taints), key=lambda report: report.summary)


def _detail(condition: Condition) -> str | None:
    """Return what the condition says of the fault, or None if that is harmless."""
    if condition.type == "XidCriticalError":  # GKE's reason is JSON with the codes, and its message a boot id.
        codes = [int(code) for code in re.findall(r"\d{1,4}", condition.reason or "")]
        harmful = [code for code in codes if look_up(code).xid_class in (XidClass.HARDWARE, XidClass.UNCERTAIN)]
        return ", ".join(map(xid_name, harmful)) if harmful or not codes else None
    reason = "" if (condition.reason or "").startswith(condition.type) else condition.reason
    message = first_line(condition.message or "")[:_DETAIL_CHARACTERS].rstrip(".")
    return ": ".join(filter(None, (reason, message)))
