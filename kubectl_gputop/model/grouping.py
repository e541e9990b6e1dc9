"""The value of `--by`."""

from collections.abc import Collection

from msgspec import Struct

from kubectl_gputop.model.errors import UsageError


class Grouping(Struct, frozen=True):
    """What to add up by: `job`, `namespace`, `owner`, `model`, or `label` with its key."""

    field: str
    label: str | None = None

    @property
    def title(self) -> str:
        return (self.label or self.field).upper()


def parse_grouping(text: str, fields: Collection[str]) -> Grouping:
    field, _, label = text.partition("=")
    if (field == "label" and label) or text in fields:
        return Grouping(field, label or None)
    raise UsageError(f"--by takes {', '.join(fields)} or label=KEY, not {text!r}")
