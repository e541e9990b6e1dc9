"""The flags of `host`, which both the command and its sources read."""

from kubectl_gputop.cli.options import Options
from kubectl_gputop.model.errors import UsageError


class HostOptions(Options, frozen=True, kw_only=True):
    """The flags of `host`."""

    hosts: tuple[str, ...]
    input_path: str | None
    condor: bool
    processes: bool
    ssh_config: str | None
    log: str | None

    def validate(self) -> None:
        if self.condor and self.processes:
            raise UsageError("HTCondor's ads list no processes; drop --processes or --condor")
        if self.input_path and (self.refresh or len(self.hosts) > 1):
            raise UsageError("--input is read once, and is of one machine: it takes no --refresh and at most one HOST")
