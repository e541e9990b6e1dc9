"""Turns failed lists into errors and warnings that name the missing permission."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from kubectl_gputop.collect.informer import Informer
from kubectl_gputop.kube.api_discovery import Resource
from kubectl_gputop.model.errors import GputopError, HttpError, has_status, is_forbidden
from kubectl_gputop.model.units import join_truncated
from kubectl_gputop.model.warnings import ReportWarning, WarningCode


def scope_in_words(resource: Resource, namespace: str | None) -> str:
    if not resource.namespaced:
        return ""
    return f" in namespace {namespace}" if namespace else " in all namespaces"


def forbidden_warning(permission: str) -> ReportWarning:
    return ReportWarning(WarningCode.FORBIDDEN, f"you may not {permission}, so the answer may be incomplete.")


def fatal_error(informer: Informer[Any], context: str) -> GputopError:
    """Return the error for a list without which there is no answer."""
    if has_status(informer.error, 401):
        return GputopError(f"the API server refused the credentials of context {context} (401). Log in again.")
    if is_forbidden(informer.error, informer.resource.name.plural):
        scope = scope_in_words(informer.resource, informer.namespace)
        advice = "Ask" if informer.namespace else "Every command but `node` also works with -n NAMESPACE. Or ask"
        refusal = f"you may not list {informer.resource}{scope} (403 Forbidden)."
        message = f"{refusal} {advice} for the permission; `kubectl gputop doctor` prints the rule."
        return HttpError(403, message, informer.resource.name.plural)
    return informer.error or GputopError(f"cannot list {informer.resource}")


def stale_warning(error: GputopError) -> ReportWarning:
    return ReportWarning(WarningCode.CLUSTER_STALE, f"showing the last known jobs: {error}", stale=True)


def informer_warnings(informers: Iterable[Informer[Any]]) -> list[ReportWarning]:
    """Say what is missing because it was never listed. Lists that failed for the same reason share one warning."""
    warnings: list[ReportWarning] = []
    denied: dict[str, list[str]] = defaultdict(list)
    failed: dict[str, list[str]] = defaultdict(list)
    for informer in informers:
        resource, error = str(informer.resource), informer.error
        if informer.malformed:
            message = f"malformed {resource} were left out: {join_truncated(sorted(informer.malformed))}."
            warnings.append(ReportWarning(WarningCode.MALFORMED, message))
        if error is None or informer.listed or has_status(error, 404):
            continue
        if has_status(error, 403):
            denied[scope_in_words(informer.resource, informer.namespace)].append(resource)
        else:
            failed[str(error)].append(resource)
    for where, resources in denied.items():
        warnings.append(forbidden_warning(f"list {join_truncated(resources, 20)}{where}"))
    for cause, resources in failed.items():
        warnings.append(ReportWarning(WarningCode.LIST_FAILED, f"cannot list {join_truncated(resources)}: {cause}"))
    return warnings
