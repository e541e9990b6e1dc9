"""A list that failed, in words."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from kubectl_gputop.collect.informer import Informer
from kubectl_gputop.model.errors import GputopError, ReportWarning, has_status
from kubectl_gputop.model.units import join_truncated


def _where(feed: Informer[Any]) -> str:
    if feed.namespace:
        return f" in namespace {feed.namespace}"
    return " in all namespaces" if feed.resource.namespaced else ""


def fatal(feed: Informer[Any], context: str) -> GputopError:
    """For a list without which there is no answer."""
    if has_status(feed.error, 401):
        return GputopError(f"the API server refused the credentials of context {context} (401). Log in again.")
    if has_status(feed.error, 403) and "impersonate" not in str(feed.error):
        advice = "Try `kubectl gputop job -n NAMESPACE`, or ask" if not feed.namespace else "Ask"
        return GputopError(
            f"you may not list {feed.resource}{_where(feed)} (403 Forbidden). "
            f"{advice} for the permission; `kubectl gputop doctor` prints the rule."
        )
    return feed.error or GputopError(f"cannot list {feed.resource}")


def stale_warning(error: GputopError) -> ReportWarning:
    return ReportWarning("cluster-stale", f"showing the last known jobs: {error}", stale=True)


def informer_warnings(feeds: Iterable[Informer[Any]]) -> list[ReportWarning]:
    denied: dict[str, list[str]] = defaultdict(list)
    failed: dict[str, list[str]] = defaultdict(list)
    warnings: dict[str, ReportWarning] = {}
    for feed in feeds:
        resource = str(feed.resource)
        if feed.malformed:
            message = f"malformed {resource} were left out: {join_truncated(sorted(feed.malformed))}."
            warnings[resource] = ReportWarning("malformed", message)
        if feed.error is None or has_status(feed.error, 404):
            continue
        if feed.listed:
            warnings.setdefault("", stale_warning(feed.error))
        elif has_status(feed.error, 403):
            denied[_where(feed)].append(resource)
        else:
            failed[str(feed.error)].append(resource)
    return [
        *warnings.values(),
        *(
            ReportWarning(
                "forbidden",
                f"you may not list {join_truncated(names, 20)}{where}, so the answer may lack what they tell.",
            )
            for where, names in denied.items()
        ),
        *(
            ReportWarning("list-failed", f"cannot list {join_truncated(names)}: {cause}")
            for cause, names in failed.items()
        ),
    ]
