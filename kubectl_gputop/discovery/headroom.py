"""Words the headroom of a quota or a queue."""

from kubectl_gputop.model.scheduling import Quota
from kubectl_gputop.model.units import gibibytes, number


def exceeds(quota: Quota, needed: float) -> bool:
    # Rounding keeps a sum of millicores from passing a limit that it only reaches.
    return needed > 0 and round(quota.used + needed - quota.limit, 6) > 0


def shortfall(quota: Quota, needed: float) -> str:
    """Return a clause such as `56 of 60 used, 8 more needed (requests.nvidia.com/gpu)`."""
    is_bytes = quota.resource.rpartition(".")[2].startswith(("memory", "ephemeral-storage", "hugepages-"))
    used, limit, more = (gibibytes(int(n)) if is_bytes else number(n) for n in (quota.used, quota.limit, needed))
    return f"{used} of {limit} used, {more} more needed ({quota.resource})"
