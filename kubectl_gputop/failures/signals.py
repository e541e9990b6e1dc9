"""Names the signal behind an exit code, and reads the reports of launchers, since a killed process prints nothing."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kubectl_gputop.failures.log_lines import LogLine

# Linux's numbers, which may not be those of the machine that we run on.
_NAMES = {1: "SIGHUP", 2: "SIGINT", 4: "SIGILL", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 9: "SIGKILL", 11: "SIGSEGV"}
_SIGTERM = 15
_SHELL_WORDS = r"Killed|Aborted|Segmentation fault|Bus error|Illegal instruction|Floating point exception"
# Each matches only the words that may be shown, because the rest of such a line can be a command with its arguments.
_REPORTS = re.compile(
    r"exits with return code = -\d+"  # DeepSpeed
    r"|process rank \d+ with PID \d+ on node \S+ exited on signal \d+(?: \([\w ]+\))?"  # Open MPI
    r"|EXIT STRING: [\w ]+ \(signal \d+\)"  # MPICH
    r"|Caught signal \d+ \([^)]{0,100}\)"  # UCX
    r"|SignalException: Process \d+ got signal: \d+"  # torchrun
    r"|process \d+ terminated with signal SIG\w+"  # torch.multiprocessing
    r"|died with <Signals\.SIG\w+: \d+>"  # subprocess
    rf"|line \d+: +\d+ (?:{_SHELL_WORDS})|^(?:{_SHELL_WORDS})(?: \(core dumped\))?$"
)
_REPORT_WORDS = re.compile(rf"ignal|return code|{_SHELL_WORDS}")
_IS_SIGTERM = re.compile(rf"(?:-|signal:? ){_SIGTERM}\b|SIGTERM")
_MPI_RANK = re.compile(r"process rank (\d{1,7})")
_REPORTED_RANK = re.compile(r"\brank {1,12}: (\d{1,7}) \(local_rank")
_REPORTED_SIGNAL = re.compile(r"\bexitcode {1,12}: -\d{1,2} \(pid: \d{1,10}\)(?: {1,4}\(SIG\w{1,8}\))?")


class SignalReport(NamedTuple):
    """A launcher's or a shell's words on a process that a signal has killed. `line` has that process's rank."""

    position: int
    line: LogLine

    @property
    def is_sigterm(self) -> bool:
        """Whether the process was only asked to stop, as all are once one has failed."""
        return bool(_IS_SIGTERM.search(self.line.text))


def exit_signal(exit_code: int) -> str | None:
    """Return the signal that a container's exit code stands for."""
    return (_NAMES | {_SIGTERM: "SIGTERM"}).get(exit_code - 128)


def signal_reports(numbered_lines: Iterable[tuple[int, LogLine]]) -> Iterator[SignalReport]:
    in_root_cause, process_rank = False, None
    for position, line in numbered_lines:
        text = line.text
        if "Root Cause (first observed failure)" in text or text.endswith("Failures:"):  # torchrun's closing report
            in_root_cause = "Root" in text
        elif in_root_cause and (rank := _REPORTED_RANK.search(text)):
            process_rank = int(rank[1])
        elif in_root_cause and (report := _REPORTED_SIGNAL.search(text)):
            yield SignalReport(position, LogLine(line.time, process_rank, " ".join(report[0].split())))
        elif _REPORT_WORDS.search(text) and (report := _REPORTS.search(text)):
            rank = _MPI_RANK.match(report[0])
            yield SignalReport(position, LogLine(line.time, int(rank[1]) if rank else line.process_rank, report[0]))
