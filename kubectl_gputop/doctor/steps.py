"""What `doctor` says about each thing that it tries."""

from msgspec import Struct

Fix = tuple[str, tuple[str, ...]]
"""The `fix` and the `commands` of a step."""


class Step(Struct, frozen=True):
    step: str
    ok: bool | None
    """None for a step that was not reached, or for something optional that is missing."""
    detail: str
    fix: str | None = None
    commands: tuple[str, ...] = ()
    """The commands that carry out the fix, already quoted for a shell."""
