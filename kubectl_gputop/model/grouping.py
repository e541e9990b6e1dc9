"""The value of `--by`, and the rows that `job` and `usage` add up by it."""

from collections.abc import Collection

from msgspec import Struct

from kubectl_gputop.model.errors import UsageError
from kubectl_gputop.model.ledger import Bucket, Hours
from kubectl_gputop.model.pods import GpuCount


class Grouping(Struct, frozen=True):
    """What to add up by: `job`, `namespace`, `owner`, `model`, `context`, or `label` with its key."""

    field: str
    label: str | None = None

    @property
    def title(self) -> str:
        return (self.label or self.field).upper()


class Group(Struct, frozen=True, kw_only=True):
    name: str | None
    """None for those that have no such owner, model or label."""
    jobs: int
    allocated: GpuCount
    requested: GpuCount
    idle_gpus: int | None
    """None if none is known to be idle, and some could not be judged."""
    is_partly_judged: bool = False
    """If true, more than `idle_gpus` may be idle."""


class UsageRow(Struct, frozen=True, kw_only=True):
    """One job or one group. What only a job has is None for a group."""

    name: str | None
    """None for what has no such owner, model or label."""
    namespace: str | None = None
    kind: str | None = None
    owner: str | None = None
    deleted: bool | None = None
    inferred: bool = False
    hours: Hours = Hours()
    cost: float | None = None
    """None if some of its GPU-hours have no price."""
    waste_cost: float | None = None
    """That of the idle and the spinning hours."""
    top_waster: "UsageRow | None" = None
    """The row of its job with the most idle hours."""
    buckets: tuple[Bucket, ...] = ()
    """In order of time, and only where it held something."""
    context: str | None = None


def parse_grouping(text: str, fields: Collection[str]) -> Grouping:
    field, _, label = text.partition("=")
    if (field == "label" and label) or text in fields:
        return Grouping(field, label or None)
    raise UsageError(f"--by takes {', '.join(fields)} or label=KEY, not {text!r}")
