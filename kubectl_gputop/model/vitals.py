"""What `why` says of a job that runs."""

from typing import NamedTuple

from msgspec import Struct

from kubectl_gputop.model.containers import HostUse
from kubectl_gputop.model.units import MINUTE

STILL_SECONDS = 3 * MINUTE


class Vitals(Struct, frozen=True, kw_only=True):
    """A job's last `window_seconds`. Power is that of one GPU, and what is not exported is None."""

    window_seconds: float
    gpus: int
    mean_duty_percent: float | None = None
    stalled_percent: float | None = None
    """The share of its GPUs' time in which they were idle or spun."""
    recent_duty_percent: float | None = None
    earlier_duty_percent: float | None = None
    """These two are the means of the last ten minutes and of those before."""
    in_bursts: bool = False
    unused_gpus: int = 0
    """Those that never worked in the window."""
    still_seconds: float = 0
    """For how long no GPU has worked."""
    stopped_gpus: int = 0
    """Those that have not worked for STILL_SECONDS."""
    is_spinning: bool = False
    """Whether some GPU spins now."""
    tensor_percent: float | None = None
    power_watts: float | None = None
    power_limit_watts: float | None = None
    peak_memory_bytes: float | None = None
    memory_total_bytes: float | None = None
    memory_change_bytes: float | None = None
    """These three are of the fullest GPU."""
    host: HostUse = HostUse()
    """Its CPU and its memory are each those of the pod that is nearest to its limit."""
    restarts: int = 0


class Progress(Struct, frozen=True, kw_only=True):
    source: str
    """`log` or `status`."""
    age_seconds: float | None
    step: int | None = None
    total_steps: int | None = None
    percent: float | None = None
    remaining_seconds: float | None = None
    is_of_epoch: bool = False


class Frame(NamedTuple):
    function: str
    file: str
    line: int
    is_library: bool

    def __str__(self) -> str:
        return f"{self.function} ({self.file}:{self.line})"


class Rank(NamedTuple):
    """One process of a job. A lone process has no number."""

    number: int | None
    pod: str
    node: str | None


class StackGroup(Struct, frozen=True, kw_only=True):
    """The ranks that are at the same place. Without py-spy, only their state in the kernel is known."""

    ranks: tuple[Rank, ...]
    state: str
    frames: tuple[Frame, ...]
    """Innermost first."""
    is_suspect: bool = False
